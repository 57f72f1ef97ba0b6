"""From a file, a product, an array or an image to georeferenced 8-bit RGB windows."""

from odet_edge.scenes.folders import find_scenes
from odet_edge.scenes.info import SceneInfo
from odet_edge.scenes.rendering import Patch
from odet_edge.scenes.scene import Scene, open_scene, reopen_scene
from odet_edge.scenes.sources import SceneSource, scene_files
from odet_edge.scenes.window import Window

__all__ = [
    "Patch",
    "Scene",
    "SceneInfo",
    "SceneSource",
    "Window",
    "find_scenes",
    "open_scene",
    "reopen_scene",
    "scene_files",
]
