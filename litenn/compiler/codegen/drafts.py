"""A kernel whose text still has a blank for each size, and the call that it becomes once they are filled."""

from __future__ import annotations

import string
from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from litenn.backend.source import Source
from litenn.backend.traits import Traits
from litenn.compiler.codegen.local_memory import LocalArray
from litenn.graph import ELEMENT_TYPES, Node, Shape, is_free, literal


class Special(Enum):
    FAULT_REPORT = "the buffer in which kernels report a bad index or an overflow"
    COUNTERS = "the ints by which work-groups wait for each other"


class Slot(NamedTuple):
    """Takes a node's place in a finished plan: one of its buffers or, if `is_number`, of its numbers."""

    position: int
    is_number: bool
    value: float  # tells apart the values that take turns in one buffer


Operand = Node | Slot | Special


class Call(NamedTuple):
    """All that it takes to launch a kernel."""

    source: Source
    arguments: tuple[Operand | np.generic, ...]
    global_size: Shape
    local_size: Shape | None
    by_value: frozenset[int] = frozenset()  # positions of nodes that are passed as numbers, not as buffers
    can_shrink: bool = False  # whether it would be written smaller for a family with fewer registers
    launches: int | None = None  # if it runs several times over. Each has its number as its global offset

    @property
    def buffers(self) -> list[Node]:
        return [x for at, x in enumerate(self.arguments) if isinstance(x, Node) and at not in self.by_value]


class HostCall(NamedTuple):
    """Takes a launch's place: the host's work once the launches before it are enqueued."""

    work: Any  # a function, or the `Repeat` of a loop. It gets the block of each argument
    arguments: tuple[Node | Slot, ...]

    @property
    def buffers(self) -> list[Node]:
        return [x for x in self.arguments if isinstance(x, Node)]


class Parameter(NamedTuple):
    type: str
    name: str

    @property
    def is_pointer(self) -> bool:
        return "*" in self.type

    @property
    def is_written(self) -> bool:
        return "const" not in self.type


class Blank(NamedTuple):
    """Stands in a draft as `$name`. It becomes a literal, or a parameter of that name."""

    name: str
    value: np.generic
    is_argument: bool

    @property
    def parameter(self) -> Parameter:
        return Parameter(f"const {ELEMENT_TYPES[self.value.dtype].stored}", self.name)

    @property
    def text(self) -> str:
        text = self.name if self.is_argument else literal(self.value)
        return f"({text})" if text.startswith("-") else text


class Draft(NamedTuple):
    preamble: tuple[str, ...]  # macros, and the functions of jobs
    parameters: tuple[Parameter, ...]
    operands: tuple[Operand, ...]  # one for each parameter
    blanks: tuple[Blank, ...]
    body: str
    group_size: int
    helpers: tuple[str, ...]
    variables: frozenset[str]  # whose names could be any others
    name: str = ""
    comment: str = ""
    groups: int = 0
    macros: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    held_floats: int = 0  # that a work-item keeps in registers, if they are many
    attributes: str = ""  # of the kernel, besides the size of its work-groups
    local_arrays: tuple[LocalArray, ...] = ()  # as a job, it gets room for these from its kernel
    launches: int | None = None  # see `Call`
    form: str = ""  # the same for drafts that differ only in names and in the values of blanks

    @property
    def literals(self) -> tuple[str | None, ...]:
        return tuple([None if each.is_argument else each.text for each in self.blanks])

    @property
    def arguments(self) -> list[Blank]:
        return [each for each in self.blanks if each.is_argument]

    def text(self, head: str, leading: Sequence[Parameter] = ()) -> str:
        """As a function that begins with `head`, and takes the `leading` parameters before its own."""
        parameters = (*leading, *self.parameters, *(each.parameter for each in self.arguments))
        signature = ",\n".join(f"    {kind} {name}" for kind, name in parameters)
        code = "\n".join((*self.preamble, f"{head}(\n{signature}\n) {{", self.body, "}"))
        comment = "".join(f"// {line}\n" for line in self.comment.splitlines())
        return comment + string.Template(code).safe_substitute({x.name: x.text for x in self.blanks})


class Kernels:
    """Turns the drafts of one plan into calls. Kernels that differ get different names."""

    def __init__(self, traits: Traits) -> None:
        self._traits = traits
        self._versions: dict[str, dict[object, Source]] = {}

    def call(self, draft: Draft) -> Call:
        draft = self._within_limit(draft)
        versions = self._versions.setdefault(draft.name, {})
        signature = (*draft.parameters, *[each.parameter for each in draft.arguments])
        key = (draft.comment, draft.preamble, signature, draft.body, draft.group_size, draft.literals)
        if key not in versions:
            name = f"{draft.name}_v{len(versions) + 1}".removesuffix("_v1")
            attributes = filter(None, (f"reqd_work_group_size({draft.group_size}, 1, 1)", draft.attributes))
            text = draft.text(f"__kernel __attribute__(({', '.join(attributes)}))\nvoid {name}")
            versions[key] = Source(
                name, text, draft.helpers, False, draft.macros, draft.functions, draft.variables
            )
        return Call(
            versions[key],
            (*draft.operands, *[each.value for each in draft.arguments]),
            (draft.groups * draft.group_size,),
            (draft.group_size,),
            frozenset([at for at, each in enumerate(draft.parameters) if not each.is_pointer]),
            can_shrink=bool(draft.held_floats),
            launches=draft.launches,
        )

    def _within_limit(self, draft: Draft) -> Draft:
        """A number takes half the room of a pointer. Those that find none become literals."""
        room = 2 * (self._traits.max_arguments - len(draft.parameters))
        if len(draft.arguments) <= room:
            return draft
        surplus = sorted(draft.arguments, key=lambda x: not is_free(x.value))[max(room, 0) :]
        return draft._replace(
            blanks=tuple(x._replace(is_argument=False) if x in surplus else x for x in draft.blanks)
        )
