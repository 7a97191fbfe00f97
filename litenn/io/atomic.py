"""Writes a file so that it is either the old one or the whole new one, whatever happens meanwhile."""

import contextlib
import errno
import os
import secrets
import shutil
import time
from pathlib import Path

PathLike = str | os.PathLike[str]

_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)  # seconds. On Windows, a virus scanner can hold a file


def write_atomically(path: PathLike, content: bytes) -> None:
    target = Path(os.path.realpath(path))  # a link stays a link
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot save to {os.fspath(path)}: it is a folder or a device, not a file")
    draft, note = target.with_name(f".litenn-{secrets.token_hex(6)}.tmp"), ""
    try:
        with draft.open("xb") as file:
            if target.exists():
                _pass_on_rights(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        if not _replace(draft, target):
            note = f". The new content is whole, and is kept in {draft}"
            draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror or error}{note}", os.fspath(path)) from error
    finally:
        if not note:
            draft.unlink(missing_ok=True)


def _pass_on_rights(old: Path, new: Path) -> None:
    """Replacing a file takes only the right to its folder, and would give it the writer's own group."""
    status = old.stat()
    if not (status.st_mode & 0o222 and os.access(old, os.W_OK)):
        raise PermissionError(errno.EACCES, "The file is read-only")
    if new.stat().st_gid != status.st_gid:
        try:
            os.chown(new, -1, status.st_gid)
        except PermissionError:
            raise PermissionError(errno.EPERM, f"The file could not keep its group {status.st_gid}") from None
    if new.stat().st_uid != status.st_uid:
        with contextlib.suppress(PermissionError):  # only root may give a file away
            os.chown(new, status.st_uid, -1)
    shutil.copystat(old, new)  # with its access control list


def _replace(draft: Path, target: Path) -> bool:
    """False if one of them stays locked."""
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            draft.replace(target)
            return True
        time.sleep(pause)
    return False
