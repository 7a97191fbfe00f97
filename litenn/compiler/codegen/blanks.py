"""The ways in which a number can enter a kernel's text."""

import numpy as np

from litenn.compiler.codegen.drafts import Blank
from litenn.compiler.codegen.expressions import BlankVariable, Expression, Variable
from litenn.compiler.codegen.printing import free_name
from litenn.graph import (
    CONSTANT,
    ELEMENT_TYPES,
    FLOAT_TYPES,
    Formula,
    Node,
    example,
    is_free,
    lifted,
    literal,
    pinned,
    value_key,
    widened_type,
)

Number = int | np.generic


class BlankWriter:
    """A size is an `argument`, a `constant` or, for whichever suits the plan, a `size`."""

    def __init__(self, specialize: bool) -> None:
        self.specialize = specialize
        self._blanks: dict[Variable, Blank] = {}
        self._shared: dict[object, Variable] = {}

    def argument(self, value: Number, name: str) -> Variable:
        """A number that is no part of the text. A size that follows the batch is one from the start."""
        return self._blank(value, name, is_argument=True)

    def constant(self, value: Number, name: str) -> Variable | str:
        """A literal, until the kernel is wanted with another value here."""
        if is_free(value) and (isinstance(value, int) or value not in (0, 1)):
            return self._once(value, name, is_argument=True)
        value = pinned(value)
        if value in (0, 1) or not np.isfinite(value):
            return literal(value) if isinstance(value, np.generic) else str(value)
        return self._once(value, name, is_argument=False)

    def size(self, value: int, name: str) -> Variable | str:
        return self.constant(value, name) if self.specialize else self.argument(value, name)

    def shared_argument(self, value: int, name: str) -> Variable:
        """The same one at each call, so that a compiler sees what the passes over a row have in common."""
        return self._once(value, name, is_argument=True)

    def offset(self, value: int, array: str) -> Variable:
        """Where a slice starts. All slices of an array then get the same text."""
        return self.shared_argument(value, f"{array}_offset")

    def _constant_for(self, node: Node, reader: Node | None, role: str) -> Expression:
        """A compiler may round what it computes from a literal differently: a quotient, or a function.

        So there, whether a constant is a literal must not depend on what ran earlier. A divisor is never one,
        as it often counts the batch. Nor is one in a formula of constants alone.
        """
        formula = str(reader.op.code) if reader and isinstance(reader.op, Formula) else ""
        operands = reader.inputs if reader else ()
        value = lifted(widened_type(node.dtype).type, node.value)
        is_divisor = formula == "{0} / {1}" and operands[1] is node
        is_folded = {each.op for each in operands} == {CONSTANT} and value not in (0, 1)
        if is_divisor or is_folded or not self.specialize:
            return self._once(value, role, is_argument=True)
        is_exact = node.dtype not in FLOAT_TYPES or not ("/" in formula or "(" in formula)
        return self.constant(value, role) if is_exact else literal(pinned(value))

    def _once(self, value: Number, name: str, is_argument: bool) -> Variable:
        """The same blank for the same number, so that what is computed from it is computed once."""
        if (key := (name, value_key(value), is_argument)) not in self._shared:
            self._shared[key] = self._blank(value, name, is_argument)
        return self._shared[key]

    def _blank(self, value: Number, name: str, is_argument: bool) -> Variable:
        value = value if is_free(value) else example(value)
        number = value if isinstance(value, np.generic) else lifted(np.int32, value)
        label = free_name(name, {each.label for each in self._blanks})
        variable = BlankVariable(label, ELEMENT_TYPES[number.dtype].stored, is_fixed=True)
        self._blanks[variable] = Blank(label, number, is_argument)
        return variable
