"""Temporary folders that outlast a cleaner, and that a later process removes if their own was killed.

A folder's process holds a lock on it, which the system drops however that process ends.
"""

import contextlib
import os
import platform
import secrets
import shutil
import sys
import tempfile
import weakref
from pathlib import Path

from litenn.backend.source import digest

if sys.platform != "win32":
    import fcntl

_HOST = digest(platform.node())[:8]  # on a shared disk, another host's locks cannot be seen


class Scratch:
    """A new folder in `parent`, until the end of a `with` or of the program."""

    def __init__(self, purpose: str, parent: Path) -> None:
        _remove_abandoned(parent)
        self.path = parent / f"litenn-{purpose}-{_HOST}-{secrets.token_hex(6)}"
        self._locks: list[int] = []
        self._remove = weakref.finalize(self, _remove, self.path, self._locks, os.getpid())
        self._claim()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *details: object) -> None:
        self._remove()
        _remove_abandoned(self.path.parent)  # as by a child that was killed meanwhile

    def check_room(self, byte_count: int) -> None:
        """Raise `OSError` unless so much can be written there now. Only trying finds quotas and limits."""
        self._claim()
        with tempfile.TemporaryFile(dir=self.path) as file:
            file.write(bytes(byte_count))

    def _claim(self) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        if sys.platform == "win32":
            return
        # Until the lock is ours, another process may take the folder for abandoned.
        while not (self._locks and _is_at(self._locks[-1], self.path)):
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                self._locks.append(_opened(self.path))
                with contextlib.suppress(OSError):  # where nothing can be locked, nothing is removed either
                    fcntl.flock(self._locks[-1], fcntl.LOCK_SH)


def _is_at(descriptor: int, path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.lstat())
    return False


def _opened(folder: Path) -> int:
    if folder.lstat().st_uid != os.geteuid():
        raise PermissionError(f"{folder} belongs to another user")
    return os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)


def _remove_abandoned(parent: Path) -> None:
    if sys.platform == "win32":
        return
    for folder in parent.glob(f"litenn-*-{_HOST}-*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as afterwards:
            afterwards.callback(os.close, descriptor := _opened(folder))
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)


def _remove(folder: Path, locks: list[int], owner: int) -> None:
    if os.getpid() == owner:  # not in a forked child
        shutil.rmtree(folder, ignore_errors=True)
        while locks:
            os.close(locks.pop())
