"""A picture of a scene with its boxes."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from odet_edge.detections import Detections
from odet_edge.errors import OptionError
from odet_edge.files import StrPath, refuse_to_replace, replacing
from odet_edge.formats.common import chunks, class_colour

_LONG_SIDE = 4096
_SUFFIXES = (".png", ".jpg", ".jpeg")


def check_preview_name(path: StrPath) -> None:
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise OptionError(f"a preview is a picture: end {path} in .png or .jpg")


def save_preview(found: Detections, path: StrPath) -> None:
    check_preview_name(path)
    refuse_to_replace([found.scene.path] if found.scene.path else [], [path])
    with found.scene.reopen() as scene:
        picture = Image.fromarray(scene.fitted(_LONG_SIDE).read_all())
    scale = [picture.width / found.scene.width, picture.height / found.scene.height]
    draw = ImageDraw.Draw(picture)
    for part in chunks(found[::-1]):  # the best last, so on top
        # Pillow puts a pixel's centre on whole numbers.
        outlines = (part.corners()[:, [0, 1, 2, 3, 0]] * scale - 0.5).round().reshape(-1, 10)
        for outline, label in zip(outlines.tolist(), part.labels.tolist(), strict=True):
            draw.line(outline, class_colour(label), width=1 if scale[0] < 1 else 2)
    _draw_legend(draw, found, size=max(12, max(picture.size) // 70))
    with replacing(path) as draft:
        picture.save(draft, compress_level=1, quality=92)


def _draw_legend(draw: ImageDraw.ImageDraw, found: Detections, size: int) -> None:
    font, top = ImageFont.load_default(size), 0
    for name, count in found.counts().items():
        text = f"{' '.join(name.split())}: {count:,}"
        draw.rectangle((0, top, font.getlength(text) + size, top + 1.5 * size), "black")
        colour = class_colour(found.class_names.index(name))
        draw.text((size / 2, top + 0.15 * size), text, colour, font)
        top += int(1.5 * size)
