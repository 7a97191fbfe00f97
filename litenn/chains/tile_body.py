"""Statements that find a chain's values in the arrays of its tile."""

from collections.abc import Mapping

from litenn.chains.arrays import Array
from litenn.chains.links import Chain
from litenn.chains.tiling import Layout
from litenn.compiler.codegen import Body, Expression, Index, KernelWriter, Variable, code
from litenn.compiler.codegen.expressions import Code
from litenn.graph import ELEMENT_TYPES, NARROW_TYPES, Node


class TileBody(Body):
    """All that a link reads of other links lies in the row at hand, so only its place within the row counts."""

    def __init__(self, writer: KernelWriter, chain: Chain, layout: Layout) -> None:
        super().__init__(writer, ())
        self._chain, self._layout = chain, layout
        self.pointers: dict[Node, Variable] = {}
        self.unrounded: dict[Expression, Expression] = {}
        self.row_in_tile = Index()

    def rounded(self, node: Node, value: Expression, reader: Node | None = None) -> Expression:
        self.unrounded[result := super().rounded(node, value, reader)] = value
        return result

    def space_of(self, array: Array) -> str:
        return "__global" if array.is_spilled else "" if self.writer.traits.is_cpu else "__local"

    def declare_array(self, node: Node, memory: Mapping[bool, Variable]) -> None:
        """`memory` is that on chip, and that for spilled arrays."""
        array, label = self._layout.arrays[node], f"{self.writer.roles.of_output(node)}_tile"
        c_type = "uint4" if array.is_swizzled else ELEMENT_TYPES[node.dtype].stored
        if self._layout.is_in_registers:
            self.pointers[node] = self.declare(Variable(label, c_type), is_constant=False)
            return
        pointer = Variable(label, f"{self.space_of(array)} {c_type}*".lstrip())
        start = code("{0} + {1}", memory[array.is_spilled], array.start // 16, type=None)
        start = start if array.is_swizzled else code(f"({pointer.type}){{0}}", start, type=None)
        self.pointers[node] = self.declare(pointer, start, is_constant=False)

    def element(self, node: Node, index: Index, column: Expression | None = None) -> Expression:
        """Where it lies. A `column` may be one of the padding."""
        if self._layout.is_in_registers:
            return self.pointers[node]
        lines, width = self._chain.extents[node]
        _, part, own = self.unravel(index, (self._chain.rows.count + 1, lines, width))
        line = self.integer(Index.combine((self.row_in_tile, part), (lines, 1)))
        return self.at(node, line, column or self.integer(own))

    def at(self, node: Node, line: Expression, column: Expression) -> Expression:
        array, pointer = self._layout.arrays[node], self.pointers[node]
        c_type = ELEMENT_TYPES[node.dtype].stored
        if array.is_swizzled:
            return code("in_tile({0}, {1}, {2}, {3})", pointer, array.lines, line, column, type=c_type)
        return code(
            "{0}[{1}]", pointer, code("{0} + {1}", code("{0} * {1}", line, array.pitch), column), type=c_type
        )

    def keep(self, node: Node, place: Expression, value: Expression, *is_real: Expression) -> None:
        """Where it is not real, a zero."""
        stored = self.encoded(value, node.dtype) if node.dtype in NARROW_TYPES else value
        self.assign(place, code("{0} ? {1} : 0", *is_real, stored, type=None) if is_real else stored)

    def load(self, node: Node, index: Index, reader: Node | None) -> Expression:
        if node not in self.pointers:
            return super().load(node, index, reader)
        variable = Variable("i", ELEMENT_TYPES[node.dtype].computed, owner=self.pointers[node])
        stored = self.element(node, index)
        if self._layout.arrays[node].is_swizzled and isinstance(stored, Code):  # neighbours then share a load
            stored = stored._replace(template=stored.template.replace("in_tile", "from_tile"), type=None)
        return self.from_stored(variable, stored, node.dtype)
