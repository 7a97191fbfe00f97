"""Gives a forked worker its own place in each file that is open for reading. Linux only."""

import contextlib
import os
import stat
from pathlib import Path

_OPEN = Path("/proc/self/fd")

Places = dict[int, tuple[os.stat_result, int]]  # for each descriptor, its file and its offset


def places() -> Places:
    """Taken before the fork, as afterwards any of the processes can move them."""
    found = {}
    for link in _OPEN.iterdir():
        with contextlib.suppress(OSError):  # it has been closed since
            file, is_written = link.stat(), link.lstat().st_mode & stat.S_IWUSR
            if stat.S_ISREG(file.st_mode) and not is_written:
                found[int(link.name)] = file, os.lseek(int(link.name), 0, os.SEEK_CUR)
    return found


def reopen(inherited: Places) -> None:
    for descriptor, (file, offset) in inherited.items():
        link = _OPEN / str(descriptor)
        if link.exists() and os.path.samestat(link.stat(), file):
            with link.open("rb", buffering=0) as own:
                own.seek(offset)
                os.dup2(own.fileno(), descriptor, inheritable=False)
