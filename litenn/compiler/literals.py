"""Decides which of a kernel's sizes are literals: those that have not been seen to change.

This is all that depends on what ran earlier. It changes no order of operations, and so no result.
"""

from collections.abc import Sequence

from litenn.compiler.codegen.drafts import Draft

_FORMS_KEPT = 4096
_Pattern = tuple[bytes | None, ...]  # the value of each blank, or None for an argument


class SizeHistory:
    """The kernels that one jitted function has used, or that eager ops have."""

    def __init__(self) -> None:
        self._patterns: dict[str, list[_Pattern]] = {}
        self._new: dict[str, list[_Pattern]] = {}

    def start_plan(self) -> None:
        """Sizes that differ within one plan belong to different layers, and are no sign of change."""
        new, self._new = self._new, {}
        for form, patterns in new.items():
            self._patterns[form] = self._patterns.pop(form, []) + patterns
        for form in list(self._patterns)[:-_FORMS_KEPT]:
            self._patterns.pop(form, None)

    def settle(self, draft: Draft) -> Draft:
        """Choose a kernel that exists. Failing that, widen the nearest, so that the next size finds one."""
        own = tuple([None if each.is_argument else each.value.tobytes() for each in draft.blanks])
        earlier = self._patterns.get(draft.form, [])
        nearest = min(earlier, key=lambda pattern: _misfits(pattern, own), default=own)
        chosen = tuple([old if old == value else None for old, value in zip(nearest, own)])
        if chosen not in earlier and chosen not in (new := self._new.setdefault(draft.form, [])):
            new.append(chosen)
        if chosen == own:
            return draft
        return draft._replace(
            blanks=tuple([x._replace(is_argument=at is None) for x, at in zip(draft.blanks, chosen)])
        )


def _misfits(pattern: _Pattern, values: Sequence[bytes | None]) -> int:
    return sum([old is not None and old != value for old, value in zip(pattern, values)])
