"""Only our own unedited output is replaced."""

import json
import shutil
from pathlib import Path

import onnx
import pytest
from PIL import Image

from odet_edge import Detector, OdetError
from odet_edge.files import replacing, require_replaceable
from odet_edge.inference.model_file import locate


def test_sealed_files_still_open():
    for name in ("a.png", "a.jpg"):
        with replacing(name, sealed=True) as draft:
            Image.new("L", (8, 8), 200).save(draft)
        assert Image.open(name).getpixel((7, 7)) == 200
        require_replaceable(name)
    with replacing("a.json", sealed=True) as draft:
        draft.write_text(json.dumps({"a": {"b": 1}}, indent=1))
    assert json.loads(Path("a.json").read_text())["a"] == {"b": 1}
    require_replaceable("a.json")


def test_a_model_from_another_run_is_kept():
    with replacing("m.onnx", sealed=True, origin="runs/a") as draft:
        shutil.copy(locate(None, "cpu"), draft)
    assert Detector("m.onnx").spec == Detector().spec
    assert onnx.load("m.onnx").metadata_props[-1].key == "odet_checksum"
    require_replaceable("m.onnx")
    require_replaceable("m.onnx", origin="runs/a")
    with pytest.raises(OdetError, match=r"another source.*--overwrite"):
        require_replaceable("m.onnx", origin="runs/b")
