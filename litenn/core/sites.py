"""Finds the line of the user's program that is running."""

import os
import sys
from pathlib import Path
from types import FrameType

from litenn.compiler.description import Site

_PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"


def is_own(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PACKAGE)


def users_frame() -> tuple[FrameType, int]:
    """The innermost frame outside litenn, and its level for `warnings.warn` in the caller."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and is_own(frame):
        frame, level = frame.f_back, level + 1
    return frame, level


def current_site() -> Site:
    frame, _ = users_frame()
    return Site(frame.f_code.co_filename, frame.f_lineno)
