import numpy as np
import pytest
from PIL import Image

from odet_edge import Detector
from tests.support import DATA, HARBOUR


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip(f"needs the datasets, and {DATA} is absent (set ODET_DATA)")
    return DATA


@pytest.fixture(scope="session")
def detector():
    return Detector(provider="cpu")


@pytest.fixture(scope="session")
def harbour():
    """The sample scene's pixels, as one band."""
    return np.asarray(Image.open(HARBOUR))


@pytest.fixture(scope="session")
def marina(data):
    return np.asarray(Image.open(data / "rasters/marina.tif"))
