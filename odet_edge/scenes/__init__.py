"""From a file, an array or an image to 8-bit RGB windows with a place on Earth."""

from odet_edge.scenes.scene import Patch, Scene, SceneInfo, open_scene
from odet_edge.scenes.sources import SceneSource, find_scenes, scene_files
from odet_edge.scenes.window import Window

__all__ = [
    "Patch",
    "Scene",
    "SceneInfo",
    "SceneSource",
    "Window",
    "find_scenes",
    "open_scene",
    "scene_files",
]
