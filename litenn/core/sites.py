"""Finds the line of the user's program that is running."""

import inspect
import os
from pathlib import Path

from litenn.compiler.description import Site

_PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"


def current_site() -> Site:
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno)
