"""The cache on disk. It is optional, so no fault in it is an error."""

import contextlib
import hashlib
import os
import secrets
from collections.abc import Iterable
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("LITENN_CACHE") or platformdirs.user_cache_dir("litenn"))


def write_to_cache(path: Path, content: bytes) -> bool:
    """Write a file that other processes see whole or not at all. Returns whether that worked."""
    draft = path.with_name(f"{secrets.token_hex(6)}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        return False
    return True


def store(binary: bytes, keys: Iterable[str]) -> None:
    """A program's file is named by its checksum. Each of its kernels gets a small file with that name."""
    checksum = hashlib.sha256(binary).digest()
    if write_to_cache(cache_folder() / "binaries" / checksum.hex(), binary):
        for key in keys:
            write_to_cache(cache_folder() / "kernels" / key, checksum)


def checksum_for(key: str) -> bytes:
    """That of the program which holds this kernel. Empty if there is none."""
    return _read(cache_folder() / "kernels" / key)


def binary_with(checksum: bytes) -> bytes | None:
    """None unless it is whole, as a damaged binary can crash a driver."""
    binary = checksum and _read(cache_folder() / "binaries" / checksum.hex())
    return binary if hashlib.sha256(binary).digest() == checksum else None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
