"""Tells a user once why a jitted function is slow. Its results are right all the same."""

import warnings
from collections.abc import Sequence

from litenn.compiler.description import Site
from litenn.core.sites import current_site
from litenn.core.watch.notes import Note
from litenn.core.watch.places import ARRAY
from litenn.core.watch.watch import Doubt

_RECORDINGS_BEFORE_WARNING = 10
_LARGE_ARRAY = 1 << 24  # bytes, which take about a millisecond to compare

CURE = (
    "Do that outside, and pass the values in as arrays or tensors. Draw with nn.rand, nn.randn or "
    "nn.randint, and keep a count in a tensor that you assign()"
)


class Advice:
    def __init__(self, name: str) -> None:
        self._name = name
        self._has_warned = False
        self._repeats = 0  # recordings that a new shape did not cause
        self._last_shapes: object = None

    def on_doubt(self, doubt: Doubt) -> None:
        self._warn(f"{doubt.cause}, so its Python runs at every call, which is slow. {CURE}", doubt.site)

    def on_recording(self, notes: Sequence[Note], shapes: object, culprit: str) -> None:
        for note in notes:
            if note.place.kind is ARRAY and (size := note.place.owner.nbytes) > _LARGE_ARRAY:
                self._warn(
                    f"compares all {size / 1e6:.0f} MB of `{note.name}` at every call, which is slow. Make "
                    "it a tensor, or pass in the part that is needed",
                    note.site,
                )
        is_repeat, self._last_shapes = self._last_shapes in (None, shapes), shapes
        self._repeats += is_repeat
        if self._repeats == _RECORDINGS_BEFORE_WARNING:
            self._warn(
                f"keeps recording{culprit and f', as `{culprit}` changes'}, which is slow. "
                "Pass numbers that change as NumPy scalars or tensors"
            )

    def _warn(self, problem: str, site: Site | None = None) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn_explicit(f"the jitted {self._name} {problem}", UserWarning, *site or current_site())
