"""Gives variables their names, and prints statements as text. Nothing reads that text afterwards."""

import itertools
from collections.abc import Container, Iterable, Iterator, Sequence

from litenn.compiler.codegen.expressions import Buffer, Code, Expression, Variable, text_of
from litenn.compiler.codegen.statements import EPILOGUE, Assign, Branch, Declare, Loop, Statement, Verbatim

_TYPES = "bool char uchar short ushort int uint long ulong half float double quad"
_KEYWORDS = """asm auto break case complex const constant continue default do else enum extern false for
    generic global goto if imaginary inline kernel linux local pipe private read_only read_write register
    restrict return signed sizeof static struct switch true typedef typeof uniform union unix unsigned
    vec_step void volatile while write_only"""
_VECTORS = (kind + width for kind in _TYPES.split() for width in ("", "2", "3", "4", "8", "16"))
RESERVED = {*_KEYWORDS.split(), *_VECTORS}


def free_name(label: str, taken: Container[str]) -> str:
    stem = f"{label}_" if label[-1].isdecimal() else label
    numbered = (f"{stem}{number}" for number in itertools.count(2))
    return label if label not in taken else next(name for name in numbered if name not in taken)


class Printer:
    """A name is free again after the block that declared it."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {*RESERVED, *taken}
        self._names: dict[Variable, str] = {}
        self._declared: list[str] = []
        self.given: set[str] = set()  # all names so far
        self._buffers: set[str] = set()

    def declare(self, variable: Variable) -> str:
        label = f"{self.name(variable.owner)}_{variable.label}" if variable.owner else variable.label
        if label in self._buffers and not isinstance(variable, Buffer):
            label += "_i"  # as the elements that are loaded from it are called
        name = variable.label if variable.is_fixed else free_name(label, self._taken)
        self._taken.add(name)
        self.given.add(name)
        self._buffers.update([name] if isinstance(variable, Buffer) else [])
        self._declared.append(name)
        self._names[variable] = name
        return name

    def name(self, variable: Variable) -> str:
        return str(variable) if variable.is_fixed else self._names[variable]

    def lines(self, statements: Sequence[Statement]) -> list[str]:
        lines: list[str] = []
        outer = len(self._declared)
        for statement in statements:
            own = list(self._statement(statement))
            if isinstance(statement, Branch) and statement.is_else:
                own[0] = f"{lines.pop()} else {own[0]}"
            lines += own
        self._forget(outer)
        return lines

    def _statement(self, statement: Statement) -> Iterator[str]:
        values = [self._text(each) for each in statement.operands]
        match statement:
            case Declare(_, variable, is_constant, length):
                name = self.declare(variable) + (f"[{length}]" if length else "")
                yield " = ".join([f"{'const ' * is_constant}{variable.type} {name}", *values]) + ";"
            case Assign([target, Code("{0} + {1}" | "{0} | {1}" as form, (first, second))]) if (
                first == target
            ):
                yield f"{values[0]} {form.split()[1]}= {self._text(second)};"
            case Loop(_, counter, step, True):
                name = self.declare(counter)
                *lines, end = self._block("do ", statement.body)
                yield f"int {name} = {values[0]};"
                yield from (*lines, f"{end} while (({name} += {step}) < {values[1]});")
            case Loop(_, counter, step):
                outer, name = len(self._declared), self.declare(counter)
                advance = f"{name}++" if step == 1 else f"{name} += {step}"
                header = f"for (int {name} = {values[0]}; {name} < {values[1]}; {advance}) "
                yield from self._block(header, statement.body)
                self._forget(outer)
            case Branch():
                yield from self._block(f"if ({values[0]}) " if values else "", statement.body)
            case Verbatim(_, text):
                for line in text.splitlines():
                    indent, mark, _ = line.partition(EPILOGUE)
                    yield from [indent + each for each in self.lines(statement.body)] if mark else [line]
            case _:
                yield f"{' = '.join(values)};"

    def _block(self, header: str, body: Sequence[Statement]) -> list[str]:
        return [f"{header}{{", *(f"    {line}" for line in self.lines(body)), "}"]

    def _text(self, expression: Expression) -> str:
        return text_of(expression, self.name)

    def _forget(self, count: int) -> None:
        self._taken.difference_update(self._declared[count:])
        del self._declared[count:]
