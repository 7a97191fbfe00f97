"""The places outside that a function has read or written, with the values that they had before it ran."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from litenn.compiler.description import Site
from litenn.core.watch.places import CONTENTS, Place, Snapshot, is_plain, is_same


@dataclass(slots=True)
class Note:
    place: Place
    name: str
    site: Site | None  # the user's line that first came to it
    value: Any  # before the function ran
    is_read: bool = False  # rather than overwritten first
    is_written: bool = False

    @property
    def values(self) -> Sequence[Any]:
        if isinstance(self.value, Snapshot):
            return ()
        return self.value if self.place.kind.is_whole else [self.value]

    def values_now(self) -> Sequence[Any]:
        return self.place.get() if self.place.kind.is_whole else [self.place.get()]

    def has_changed(self) -> bool:
        if isinstance(self.value, Snapshot):
            return not self.value.matches(self.place.owner)
        old, new = self.values, self.values_now()
        return len(old) != len(new) or not all(map(is_same, old, new))

    def is_progress(self) -> bool:
        """Of a change: whether it may be a count or a log going on, rather than a swap or a switch."""
        if self.place.kind is CONTENTS:
            is_reordered = Counter(map(id, self.value)) == Counter(map(id, self.place.get()))
            return not is_reordered or all(map(is_plain, self.value[:-1]))
        if not self.is_written:
            return True
        now = self.place.get()
        return self.is_read and is_plain(now) and not (now is None or isinstance(now, bool | str))
