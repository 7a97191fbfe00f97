"""The doctor's report, on the screen and in a file that is fit to be shared."""

import contextlib
import getpass
import re
from pathlib import Path


class Transcript:
    """The file is whole after each line, as a driver can take the machine down."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        if path:
            path.write_bytes(b"")

    def say(self, text: str) -> None:
        text = anonymous(text)
        print(text, flush=True)
        if self._path:
            with self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                print(text, file=file)


def anonymous(text: str) -> str:
    """Settings and drivers' logs hold paths, and those tell the user's name."""
    with contextlib.suppress(RuntimeError):  # there is no home
        if (home := Path.home()).name:
            text = re.sub(rf"(?<![\w.-]){re.escape(str(home))}(?![\w.-])", "~", text)
    with contextlib.suppress(ImportError, KeyError, OSError):  # there is no name
        text = re.sub(rf"(?<=[/\\]){re.escape(getpass.getuser())}(?![\w.-])", "USER", text)
    return text
