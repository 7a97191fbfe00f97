"""The statements of a kernel: prints fused ops as named temporaries, each computed once."""

from __future__ import annotations

import re
from collections import ChainMap, Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from litenn.compiler.codegen.index import Index, Variable
from litenn.compiler.graph import ARGUMENT, C_TYPES, CONSTANT, INT32, Check, DType, Inline, Node, Shape, View

if TYPE_CHECKING:
    from litenn.compiler.codegen.writer import KernelWriter

_DECLARATION = re.compile(r"\s*const \w+ (\w+) = ")
_VARIABLE = re.compile(r"(\w+) = ")


class Body:
    """Code under construction. It computes `members` itself, and loads other values that are in memory."""

    def __init__(self, writer: KernelWriter, members: Collection[Node]) -> None:
        self.writer = writer
        self.members = members
        self.cuts: dict[Variable, int] = {}  # loops that would need no division if split at this inner size
        self.aliases: dict[Index, Index] = {}  # shorter ways to write an index
        self._lines: list[str] = []
        self._depth = 0
        self._known: ChainMap[object, str] = ChainMap()
        self._held: dict[Node, str] = {}
        self._names: Counter[str] = Counter()

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._depth += 1
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self._depth -= 1
        self.line("}")

    @contextmanager
    def guarded(self, condition: str, coordinates: Iterable[str]) -> Iterator[None]:
        """An `if` that keeps `coordinates` in range. Temporaries that do not depend on them come before it.

        A compiler dares not move a load out of an `if`, and one that stays there keeps a loop from being
        vectorised.
        """
        start = len(self._lines)
        with self.block(f"if ({condition})"):
            yield
        header, *lines = self._lines[start:]
        dependent, indent = set(coordinates), "    " * (self._depth + 1)
        before, inside = [], []
        for line in lines:
            words = re.findall(r"\w+", line)
            if line.startswith(f"{indent}const ") and dependent.isdisjoint(words):
                before.append(line[4:])
            else:
                inside.append(line)
                dependent.update(_VARIABLE.findall(line))
        self._lines[start:] = [*before, header, *inside]

    def name(self, prefix: str) -> str:
        self._names[prefix] += 1
        return f"{prefix}_{self._names[prefix]}"

    def let(self, dtype: DType, expression: str, prefix: str) -> str:
        """A temporary that holds `expression`."""
        key = (dtype, expression)
        if key not in self._known:
            name = self._known[key] = self.name(prefix)
            self.line(f"const {C_TYPES[dtype]} {name} = {expression};")
        return self._known[key]

    def hold(self, node: Node, name: str) -> None:
        """Say that the one element of `node` that this work-item needs is in the variable `name`."""
        self._held[node] = name

    def value(self, node: Node, index: Index) -> str:
        """The element of `node` at the flat `index`."""
        if node in self._held:
            return self._held[node]
        if (node, index) not in self._known:
            self._known[node, index] = self._compute(node, index)
        return self._known[node, index]

    def compute_and_store(self, nodes: Sequence[Node], index: Index) -> None:
        """All loads come before all stores, since a result may overwrite an input."""
        for node, value in [(node, self.value(node, index)) for node in nodes]:
            if node in self.writer.storage.in_memory and not isinstance(node.op, Check):
                self.line(f"{self.element(self.writer.output(node), index)} = {value};")

    def element(self, buffer: str, index: Index) -> str:
        short = self.aliases.get(Index(index.terms))
        return self.writer.element(buffer, short.shifted(index.offset) if short else index)

    def integer(self, index: Index) -> str:
        """`index` as a C expression."""
        terms = self.aliases.get(Index(index.terms), index).terms
        parts = [variable.name if step == 1 else f"{variable.name} * {step}" for variable, step in terms]
        if index.offset or not parts:
            parts.append(str(index.offset))
        return " + ".join(parts).replace("+ -", "- ")

    def variable(self, expression: str, size: int, prefix: str = "at") -> Index:
        """An index for `expression`, which the caller knows to lie in [0, size)."""
        name = expression if expression.isidentifier() else self.let(INT32, expression, prefix)
        return Index.of([(Variable(name, size), 1)])

    def unravel(self, index: Index, shape: Shape) -> list[Index]:
        """The coordinates of the flat `index` in an array of this shape."""
        coordinates = []
        for size in shape[:0:-1]:
            index, coordinate = self.divide(index, size)
            coordinates.append(coordinate)
        return [index, *reversed(coordinates)][: len(shape)]

    def divide(self, index: Index, divisor: int) -> tuple[Index, Index]:
        """Quotient and remainder; at no cost at run time if the loops line up with `divisor`."""
        quotient, rest = index.split(divisor)
        if rest.highest < divisor:
            return quotient, rest
        for variable, stride in rest.terms:
            inner, misfit = divmod(divisor, abs(stride))
            if not misfit and inner < variable.size and variable.size % inner == 0:
                self.cuts.setdefault(variable, inner)
        dividend = self.integer(rest)
        dividend = dividend if dividend.isidentifier() else f"({dividend})"
        carry = self.variable(f"{dividend} / {divisor}", rest.highest // divisor + 1)
        return Index.combine((quotient, carry), (1, 1)), self.variable(f"{dividend} % {divisor}", divisor)

    def __str__(self) -> str:
        """The code, without the temporaries that nothing reads."""
        used: set[str] = set()
        kept = []
        for line in reversed(self._lines):
            declared = _DECLARATION.match(line)
            if declared is None or declared[1] in used:
                used.update(re.findall(r"\w+", line))
                kept.append(line)
        return "\n".join(reversed(kept))

    def _compute(self, node: Node, index: Index) -> str:
        op = node.op
        if node in self.writer.storage.in_memory and node not in self.members:
            return self.let(node.dtype, self.element(self.writer.input(node), index), "x")
        if op is CONSTANT or op is ARGUMENT:
            return self.writer.number(node)
        if isinstance(op, View):
            shape, strides, offset = op.merged()
            return self.value(node.base, Index.combine(self.unravel(index, shape), strides, offset))
        assert isinstance(op, Inline)
        return op.emit(self, node, index)
