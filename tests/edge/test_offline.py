"""Nothing in a file makes the runtime reach the network, and it leaves no telemetry."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import BIN, HARBOUR, local_server, run, write_raster

SOURCE = '<SourceFilename relativeToVRT="0">{}</SourceFilename>'
VRT = (
    '<VRTDataset rasterXSize="448" rasterYSize="256"><VRTRasterBand dataType="Byte" band="1">'
    "<SimpleSource>{}</SimpleSource></VRTRasterBand></VRTDataset>"
)
WMS = (
    '<GDAL_WMS><Service name="TMS"><ServerUrl>{}/${{z}}/${{x}}/${{y}}.png</ServerUrl></Service>'
    "<DataWindow><UpperLeftX>0</UpperLeftX><UpperLeftY>9</UpperLeftY><LowerRightX>9</LowerRightX>"
    "<LowerRightY>0</LowerRightY><TileLevel>1</TileLevel><TileCountX>1</TileCountX>"
    "<TileCountY>1</TileCountY></DataWindow><BandsCount>1</BandsCount></GDAL_WMS>"
)
ER_MAPPER = """DatasetHeader Begin
Version = "6.0"
DataSetType = Translated
DataFile = "b.vrt"
RasterInfo Begin
CellType = Unsigned8BitInteger
NrOfLines = 256
NrOfCellsPerLine = 448
NrOfBands = 1
RasterInfo End
DatasetHeader End
"""


def vrt(name):
    return VRT.format(SOURCE.format(name))


TRAPS = {
    "vrt named tif": lambda url: {"a.tif": vrt(f"/vsicurl/{url}/x.tif")},
    "plain url": lambda url: {"a.tif": vrt(f"{url}/x.tif")},
    "lower case": lambda url: {
        "a.tif": vrt(f"{url}/x.tif").replace("SourceFilename", "sourcefilename")
    },
    "nested": lambda url: {"a.tif": vrt("b.vrt"), "b.vrt": vrt(f"{url}/x.tif")},
    "wms": lambda url: {"a.tif": WMS.format(url)},
    "wms in a vrt": lambda url: {"a.tif": vrt("b.xml"), "b.xml": WMS.format(url)},
    "overview": lambda url: {"a.tif.ovr": vrt(f"{url}/x.tif")},
    "overview in another case": lambda url: {"A.TIF.Ovr": vrt(f"{url}/x.tif")},
    "overview named in a sidecar": lambda url: {
        "a.tif.aux.xml": '<PAMDataset><Metadata domain="OVERVIEWS">'
        f'<MDI key="OVERVIEW_FILE">{url}/x.tif</MDI></Metadata></PAMDataset>'
    },
    "raw format over a vrt": lambda url: {
        "a.tif": ER_MAPPER,
        "b.vrt": vrt(f"{url}/x.tif"),
    },
}
PLAIN_READ = "import rasterio; rasterio.open('a.tif').read(out_shape=(1, 64, 112))"


@pytest.mark.parametrize("trap", TRAPS.values(), ids=TRAPS)
def test_no_file_makes_a_request(harbour, trap):
    # Exempt from proxies, as loopback often is, so that only the checks on files stand in the way.
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    with local_server() as (url, requests):
        write_raster("a.tif", harbour)
        for name, text in trap(url).items():
            Path(name).write_text(text)
        command = [BIN / "odet-edge", "detect", "a.tif", "--scale", "0.25"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert requests == []
        assert done.returncode == 0 or done.stderr.count("\n") == 1, done.stderr
        subprocess.run([sys.executable, "-c", PLAIN_READ], env=environment, capture_output=True)
        assert requests, "the trap does not work on plain GDAL, so it proves nothing"


def test_a_url_is_not_a_scene(detector):
    with local_server(HARBOUR.read_bytes()) as (url, requests):
        for name in (f"{url}/a.tif", f"/vsicurl/{url}/a.tif"):
            with pytest.raises(FileNotFoundError, match="never downloaded"):
                detector.detect(name)
    assert requests == []


def test_the_host_programs_gdal_is_left_as_it_was():
    """In a new process, where no earlier call can have changed anything."""
    script = f"""
from concurrent.futures import ThreadPoolExecutor
from rasterio.env import get_gdal_config, set_gdal_config
from odet_edge import Detector

def proxy_of_another_thread(done, total):
    print(ThreadPoolExecutor().submit(get_gdal_config, "GDAL_HTTP_PROXY").result())

set_gdal_config("GDAL_CACHEMAX", 777_000_000)
detector = Detector()
detector.detect({str(HARBOUR)!r}, progress=proxy_of_another_thread)
list(detector.detect_many([{str(HARBOUR)!r}] * 4))
print(get_gdal_config("GDAL_HTTP_PROXY"), get_gdal_config("GDAL_CACHEMAX"))
"""
    assert run(sys.executable, "-c", script).stdout.split() == ["None", "None", "777000000"]


def test_no_telemetry_is_stored_and_no_heavy_package_imported(tmp_path):
    (home := tmp_path / "home").mkdir()
    script = (
        f"import sys, odet_edge; odet_edge.Detector().detect({str(HARBOUR)!r});"
        "print({'torch', 'onnx', 'cv2', 'odet_export'} & set(sys.modules))"
    )
    assert run(sys.executable, "-c", script, env={"HOME": str(home)}).stdout == "set()\n"
    assert list(home.iterdir()) == []


def test_importing_leaves_the_hosts_proj_setting_alone():
    code = "import os, odet_edge; print(os.environ['PROJ_NETWORK'])"
    assert run(sys.executable, "-c", code, env=os.environ | {"PROJ_NETWORK": "ON"}).stdout == "ON\n"
