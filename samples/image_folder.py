"""Reads a folder that holds one folder of images for each class."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps


@dataclass
class Picture:
    """An array that stays in its file until a `Loader` asks for it, so that any folder fits in memory."""

    path: Path
    size: int

    def __array__(self, dtype: None = None, copy: None = None) -> np.ndarray:
        with Image.open(self.path) as image:
            return as_pixels(image, self.size)


def labelled_images(folder: Path, size: int) -> Iterator[tuple[Picture, str]]:
    """Each image with the name of its class. Other files are named on stderr and passed over."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        if not path.is_file() or any(part.startswith(".") or part == "__MACOSX" for part in parts):
            continue
        try:
            if len(parts) == 1:
                raise ValueError("it lies in no class's folder")
            np.asarray(picture := Picture(path, size))  # a damaged file should show now, not in training
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            print(f"passing over {path}: {error}", file=sys.stderr)
        else:
            yield picture, parts[0]


def as_pixels(image: Image.Image, size: int) -> np.ndarray:
    """The middle square as a viewer shows it, upright and on white: bytes of the shape (3, size, size)."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which a plain conversion would clip to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    opaque = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(ImageOps.fit(opaque.convert("RGB"), (size, size))).transpose(2, 0, 1)
