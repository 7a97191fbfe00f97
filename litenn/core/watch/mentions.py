"""Lists the names that each line of a function mentions.

A variable that is mentioned *escapes*: anything may become of its value. The few instructions that are known
here only narrow that down, as in `options.rate`. One that is not known costs time, never a result.
"""

import dis
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from types import CodeType
from typing import Any, Literal, NamedTuple

Use = Literal["read", "call", "probe", "write"]  # a probe may ask for what is not there

_NAMING = {*dis.hasname, *dis.haslocal, *dis.hasfree}
_WITHOUT_EFFECT = ("EXTENDED_ARG", "MAKE_CELL", "NOP", "PRECALL")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")


class Access(NamedTuple):
    """`.key`, `[key]` or `len(...)`."""

    how: Literal["attribute", "item", "length"]
    key: Any = None


class Path(NamedTuple):
    """Such as `self.options["rate"]`. The value at its end escapes, unless that place is only written."""

    variable: str
    is_global: bool
    accesses: tuple[Access, ...] = ()
    is_written: bool = False

    def __str__(self) -> str:
        texts = {"attribute": ".{}", "item": "[{!r}]", "length": ""}
        return self.variable + "".join(texts[how].format(key) for how, key in self.accesses)


@dataclass
class Line:
    paths: list[Path] = field(default_factory=list)
    attributes: set[tuple[str, Use]] = field(default_factory=set)  # of any object
    imports: list[str] = field(default_factory=list)
    compares_or_formats: bool = False


@functools.lru_cache(maxsize=1024)
def lines_of(code: CodeType) -> dict[int | None, Line]:
    """By their numbers. What belongs to no line is under None."""
    number_at = {offset: number for start, end, number in code.co_lines() for offset in range(start, end, 2)}
    program = [each for each in dis.get_instructions(code) if each.opname not in _WITHOUT_EFFECT]
    lines: defaultdict[int | None, Line] = defaultdict(Line)
    for at, instruction in enumerate(program):
        line, operation, name = (
            lines[number_at.get(instruction.offset)],
            instruction.opname,
            instruction.argval,
        )
        line.compares_or_formats |= operation.startswith(("COMPARE", "CONTAINS", "FORMAT"))
        if operation.startswith("MATCH"):  # a pattern reads attributes as `getattr` does
            line.attributes.add(("__getattribute__", "call"))
        if instruction.opcode not in _NAMING:
            continue
        if operation == "IMPORT_NAME":
            line.imports.append(name)
            continue
        if instruction.opcode in dis.hasname and "GLOBAL" not in operation:
            line.attributes.add((name, _use(instruction)))
        if last := _look_up(program, at):
            line.attributes.update((key, "probe") for how, key in last if how == "attribute")
        elif not operation.endswith(("_ATTR", "_METHOD", "IMPORT_FROM")):
            line.compares_or_formats |= name in ("repr", "str")
            line.paths += _paths(code, program, at)
    return dict(lines)


def _use(instruction: dis.Instruction) -> Use:
    if instruction.opname == "STORE_ATTR":
        return "write"
    return "call" if instruction.opname == "LOAD_METHOD" or "NULL|self" in instruction.argrepr else "read"


def _paths(code: CodeType, program: Sequence[dis.Instruction], at: int) -> Iterator[Path]:
    operation, names = program[at].opname, program[at].argval
    *others, name = names if isinstance(names, tuple) else [names]
    is_global = program[at].opcode in dis.hasname
    yield from (Path(each, is_global) for each in others)
    if operation in ("STORE_GLOBAL", "STORE_DEREF"):
        yield Path(name, is_global, is_written=True)
    elif name == "super" and code.co_argcount:  # it takes `self` unnamed
        yield Path(code.co_varnames[0], is_global=False)
    elif "DEREF" in operation or is_global or name not in (*code.co_cellvars, *code.co_freevars):
        # Any other mention of a cell hands it to an inner function, whose own lines say what it reads.
        accesses, _, is_written = _accesses(program, at + 1)
        accesses += _look_up(program, at - 1) if not others else ()
        yield Path(name, is_global, accesses, is_written)


def _accesses(program: Sequence[dis.Instruction], at: int) -> tuple[tuple[Access, ...], int, bool]:
    """Those that begin at `at`, where they end, and whether the last one writes."""
    found: list[Access] = []
    while at + 1 < len(program):
        first, second = program[at], program[at + 1]
        if first.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
            found.append(Access("attribute", first.argval))
            at += 1
        elif first.opname in _CONSTANTS and (
            second.opname in ("BINARY_SUBSCR", "STORE_SUBSCR") or second.argrepr == "[]"
        ):
            found.append(Access("item", first.argval))
            at += 2
        else:
            break
        if program[at - 1].opname.startswith("STORE"):
            return tuple(found), at, True
    return tuple(found), at, False


def _look_up(program: Sequence[dis.Instruction], at: int) -> tuple[Access, ...]:
    """What a call such as `len(a.b)` or `getattr(a.b, "c", 1)` adds to the path in it, if one begins here."""
    function, variable = program[at], program[min(at + 1, len(program) - 1)]
    is_known = function.opname == "LOAD_GLOBAL" and function.argval in ("getattr", "hasattr", "len")
    if not is_known or variable.opcode not in _NAMING or not isinstance(variable.argval, str):
        return ()
    _, end, _ = _accesses(program, at + 2)
    constants = [each.argval for each in takewhile(lambda each: each.opname in _CONSTANTS, program[end:])]
    call = program[end + len(constants)]
    if call.opname not in ("CALL", "CALL_FUNCTION") or call.arg != 1 + len(constants):
        return ()
    return (Access("attribute", constants[0]) if constants else Access("length"),)
