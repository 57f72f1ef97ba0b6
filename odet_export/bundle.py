"""For maintainers: `python -m odet_export.bundle RUN NAME IMAGES...` puts a run in the package."""

import sys

from odet_edge.inference import model_file
from odet_export import checkpoint
from odet_export.checkpoint import Checkpoint
from odet_export.export.exporter import Source, export_onnx


def bundle(run: str, name: str, *images: str) -> None:
    # The exports are of the halved weights, so that all three files are one model.
    halved = Checkpoint.load(run).halved()
    source = Source.from_checkpoint(halved)
    for ending, precision in (("float", "float32"), ("int8", "int8")):
        path = model_file.BUNDLED / f"{name}-{ending}.onnx"
        print(path.name, export_onnx(source, path, precision=precision, images=images))
    halved.save(checkpoint.BUNDLED / f"{name}.pt")


if __name__ == "__main__":
    bundle(*sys.argv[1:])
