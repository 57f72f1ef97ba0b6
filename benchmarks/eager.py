"""A checkpoint in PyTorch's eager mode, in the deployed pipeline."""

from odet_edge.inference.pipeline import Pipeline
from odet_edge.options import Options
from odet_edge.scenes import open_scene
from odet_export.checkpoint import Checkpoint
from odet_export.torch_network import TorchNetwork


def in_pytorch(name, source, device="cpu"):
    """A call that searches the scene `source`."""
    checkpoint = Checkpoint.load(name)
    pipeline = Pipeline(TorchNetwork(checkpoint.model().to(device)), checkpoint.spec, Options())

    def detect():
        with open_scene(source) as scene:
            return pipeline.run(scene)

    return detect
