"""Kernel text: when two kernels are the same, and how several become one program."""

import functools
import hashlib
import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

_COMMENT_LINE = re.compile(r"^ *//.*\n", re.MULTILINE)
_WORD = re.compile(r"(\w+)")


class Source(NamedTuple):
    """One kernel, and the helper functions that it calls."""

    name: str
    text: str
    helpers: tuple[str, ...] = ()
    is_program: bool = False  # a user's text is built alone: it keeps its names and its line numbers
    macros: tuple[str, ...] = ()  # that `text` defines
    functions: tuple[str, ...] = ()  # that `text` defines besides the kernel
    variables: frozenset[str] = frozenset()  # whose names could be any others

    def __str__(self) -> str:
        return "\n\n".join((*self.helpers, self.text))


def fingerprint(text: str, names: Collection[str]) -> str:
    """The same for texts that differ only in lines of comment, and in what they call the `names`."""
    places: dict[str, int] = {}
    parts = _WORD.split(_COMMENT_LINE.sub("", text))
    return digest("".join([f"@{places.setdefault(x, len(places))}" if x in names else x for x in parts]))


@functools.lru_cache(maxsize=1024)
def key_of(source: Source) -> str:
    """Kernels with the same key share one build."""
    if source.is_program:
        return digest(source.name, source.text)
    return digest(
        *source.helpers, fingerprint(source.text, {source.name, *source.functions, *source.variables})
    )


def built_name(source: Source) -> str:
    return source.name if source.is_program else f"kernel_{key_of(source)}"


def joined(sources: Sequence[Source], adapted: Callable[[Source], Source] = lambda source: source) -> str:
    """One program, in which each kernel has its `built_name`. No two may have the same."""
    if sources[0].is_program:
        return sources[0].text
    sections = list(dict.fromkeys(helper for source in sources for helper in source.helpers))
    for original in sources:
        source, name = adapted(original), built_name(original)
        names = {source.name: name} | {each: f"{each}_of_{name}" for each in source.functions}
        renaming = (f"#define {old} {new}" for old, new in names.items())
        sections.append(
            "\n".join((*renaming, source.text, *(f"#undef {x}" for x in (*source.macros, *names))))
        )
    return "\n\n".join(sections) + "\n"


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]
