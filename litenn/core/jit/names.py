"""Reads from a function's bytecode which outside names it uses, and what it takes from each."""

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Literal, NamedTuple

_APPENDING = ("add", "append", "appendleft", "extend")
_NO_EFFECT = ("EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL")


class Use(NamedTuple):
    """One thing that code does with a value. A probe, as by `getattr`, may ask for what is not there."""

    how: Literal["attribute", "method", "probe", "key", "write", "whole"]
    name: str = ""


class Names(NamedTuple):
    """`uses` go by the last name through which a value came: `self.options.rate` uses "options".

    Values in local variables are all called None.
    """

    globals: frozenset[str]
    uses: frozenset[tuple[str | None, Use]]
    words: frozenset[str]  # all names, of any kind
    calls_without_arguments: frozenset[str]


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> Names:
    """Lambdas, comprehensions and functions inside `code` count as part of it."""
    parts = list(_parts(code))
    instructions = [
        each for part in parts for each in dis.get_instructions(part) if each.opname not in _NO_EFFECT
    ]
    words = frozenset(name for part in parts for name in part.co_names)
    uses = set(_uses(instructions, code.co_freevars))
    if words & {"getattr", "hasattr"}:
        texts = (each for part in parts for each in part.co_consts if isinstance(each, str))
        uses.update((None, Use("probe", text)) for text in texts if text.isidentifier())
    return Names(
        frozenset(each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")),
        frozenset(uses),
        words,
        frozenset(
            str(load.argval)
            for load, call in itertools.pairwise(instructions)
            if call.opname.startswith("CALL") and call.arg == 0
        ),
    )


def _parts(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _parts(constant)


def _uses(instructions: list[dis.Instruction], free: tuple[str, ...]) -> Iterator[tuple[str | None, Use]]:
    top: str | None = None  # the name of the value on top of the stack
    waiting = itertools.pairwise(instructions)
    for instruction, following in waiting:
        operation, name = instruction.opname, instruction.argval
        if instruction.is_jump_target and top is not None:  # another value may arrive here as well
            yield top, Use("whole")
            top = None
        if operation in ("LOAD_ATTR", "LOAD_METHOD"):
            is_called = operation == "LOAD_METHOD" or "NULL" in instruction.argrepr
            yield top, Use("write" if name in _APPENDING else "method" if is_called else "attribute", name)
            top = name
        elif operation == "LOAD_CONST" and isinstance(name, str) and top and _is_subscript(following):
            is_stored = following.opname == "STORE_SUBSCR"
            yield top, Use("write" if is_stored else "key", name)
            top = None if is_stored else name
            next(waiting, None)
        else:
            if top is not None:
                yield top, Use("whole")
            is_outside = operation in ("LOAD_GLOBAL", "LOAD_NAME") or (
                operation == "LOAD_DEREF" and name in free
            )
            top = name if is_outside else None


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname in ("BINARY_SUBSCR", "STORE_SUBSCR") or instruction.argrepr == "[]"
