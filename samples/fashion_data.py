"""Reads Fashion-MNIST from its IDX files."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

SHIPPED = Path(__file__).parent / "data" / "fashion-mnist"
_CURE = "Get the four IDX files again from https://github.com/zalandoresearch/fashion-mnist"


class DataError(Exception):
    """A data file is missing or damaged."""


def load(part: str, folder: Path = SHIPPED) -> tuple[np.ndarray, np.ndarray]:
    """The images (N, 1, 28, 28) in [0, 1] and the labels (N,) of the part "train" or "t10k"."""
    images = _read_idx(_find(folder, f"{part}-images-idx3-ubyte"), rank=3)
    labels = _read_idx(_find(folder, f"{part}-labels-idx1-ubyte"), rank=1)
    if images.shape != (len(labels), 28, 28) or not len(labels) or labels.max() > 9:
        raise DataError(
            f"{folder} must hold one 28×28 {part} image for each label from 0 to 9, but has images of shape "
            f"{images.shape} and {len(labels)} labels up to {labels.max(initial=0)}. {_CURE}"
        )
    return images[:, None].astype(np.float32) / 255, labels


def _find(folder: Path, name: str) -> Path:
    """The file as it is downloaded, or as one of the usual tools unpacks it."""
    for candidate in (f"{name}.gz", name, name.replace("-idx", ".idx"), f"{name}/{name}"):
        if (folder / candidate).is_file():
            return folder / candidate
    raise DataError(f"{folder} has neither {name}.gz nor {name}. {_CURE}")


def _read_idx(path: Path, rank: int) -> np.ndarray:
    """An IDX file is two zero bytes, 8 for "unsigned bytes", the rank, each size, and then the data."""
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} cannot be read: {error}. {_CURE}") from error
    start = 4 + 4 * rank
    if content[:4] != bytes([0, 0, 8, rank]) or len(content) < start:
        raise DataError(f"{path} is not an IDX file of bytes with {rank} axes. {_CURE}")
    shape = np.frombuffer(content[4:start], ">u4").tolist()
    if len(content) - start != math.prod(shape):
        raise DataError(
            f"{path} has {len(content) - start} bytes of data, not the {shape} it announces. {_CURE}"
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
