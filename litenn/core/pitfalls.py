"""Finds calls that Python allows, yet that would not do what they say."""

import dis
import sys
import warnings

from litenn.core.sites import users_frame


class PitfallWarning(UserWarning):
    """A file from an early release has opened, but lacks some of the model's tensors."""


def warn_of_pitfall(message: str) -> None:
    """The warning points at the user's own line."""
    warnings.warn(message, PitfallWarning, stacklevel=users_frame()[1])


class _Probe:
    """Measures how many references Python itself holds to a temporary while one of its methods runs."""

    in_method = in_setitem = 0

    def method(self) -> None:
        _Probe.in_method = sys.getrefcount(self)

    def __setitem__(self, index: int, value: int) -> None:
        _Probe.in_setitem = sys.getrefcount(self)


_Probe().method()
_Probe()[0] = 0
TEMPORARY_IN_METHOD, TEMPORARY_IN_SETITEM = _Probe.in_method, _Probe.in_setitem


def is_unnamed(receiver: object) -> bool:
    """Whether the user called the calling method, on an object that is in none of their variables.

    From Python 3.14 on, a count of references leaves out what an expression borrows from a variable.
    """
    frame, _ = users_frame()
    return frame is sys._getframe(2) and all(value is not receiver for value in frame.f_locals.values())


def discards_result() -> bool:
    """Whether the user's call that is under way is a statement of its own."""
    frame, _ = users_frame()
    later = (each for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti)
    return next(later).opname == "POP_TOP"
