"""A product's images as one raster."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import copy
from typing import Self

import numpy as np
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS

from odet_edge.errors import SceneError
from odet_edge.scenes.gdal_raster import GdalRaster
from odet_edge.scenes.georeference import Georeference
from odet_edge.scenes.metadata import BandMetadata
from odet_edge.scenes.products import Product, control_points
from odet_edge.scenes.raster import FileRaster, Masked, Result
from odet_edge.scenes.window import Window


class ProductRaster(FileRaster):
    """One image's bands, or the first band of each of several images."""

    def __init__(self, product: Product, name: str, resources: ExitStack) -> None:
        self._product = product
        self._images: list[FileRaster] = [GdalRaster(image, resources) for image in product.images]
        first = self._images[0]
        if any(
            (image.width, image.height) != (first.width, first.height) for image in self._images
        ):
            raise SceneError(f"{name} has bands of different sizes")
        self.name = name
        self.dtype = np.result_type(*(image.dtype for image in self._images))
        self.roles = product.roles or first.roles
        self.palette = None if product.roles else first.palette
        self.sensor = product.sensor or first.sensor
        self.nodata = product.nodata if first.nodata is None else first.nodata
        self.acquired = product.acquired or first.acquired
        self.georeference = first.georeference
        if self.georeference is None and product.annotation:
            points = [GroundControlPoint(*point) for point in control_points(product.annotation)]
            self.georeference = Georeference.from_gcps(CRS.from_epsg(4326), points)
        self._take_layout()

    def reopened(self, resources: ExitStack) -> Self:
        return self._with_images([image.reopened(resources) for image in self._images])

    def band_metadata(self, band: int) -> BandMetadata:
        if self._product.bands:
            return self._product.bands[band]
        if len(self._images) == 1:
            return self._images[0].band_metadata(band)
        return self._images[band].band_metadata(0)

    def read(self, bands: Sequence[int], window: Window) -> Masked:
        if len(self._images) == 1:
            return self._images[0].read(bands, window)
        values, masks = zip(*(self._images[band].read([0], window) for band in bands), strict=True)
        return np.concatenate(values, axis=2), masks[0]

    def in_one_go(self, reads: Callable[[], Result]) -> Result:
        return self._images[0].in_one_go(reads)

    def is_unwritten(self, window: Window) -> bool:
        return all(image.is_unwritten(window) for image in self._images)

    def overview(self, scale: float) -> FileRaster:
        images = [image.overview(scale) for image in self._images]
        if len({(image.width, image.height) for image in images}) > 1:
            return self
        return self._with_images(images)

    def _with_images(self, images: list[FileRaster]) -> Self:
        other = copy(self)
        other._images = images
        other._take_layout()
        return other

    def _take_layout(self) -> None:
        first = self._images[0]
        self.width = first.width
        self.height = first.height
        self.cache_bytes = sum(image.cache_bytes for image in self._images)
        self.has_large_blocks = first.has_large_blocks
        self.has_raw_tiles = all(image.has_raw_tiles for image in self._images)
        is_uniform = all(image.chunk_size == first.chunk_size for image in self._images)
        self.chunk_size = first.chunk_size if is_uniform else None
