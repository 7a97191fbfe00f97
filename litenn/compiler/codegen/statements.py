"""What a kernel's body is made of."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field

from litenn.compiler.codegen.expressions import Expression, Variable, parts


@dataclass
class Statement:
    operands: list[Expression]
    _: KW_ONLY
    body: list[Statement] = field(default_factory=list)

    def reads(self) -> Iterator[Variable]:
        """The variables in its own operands, each as often as it is printed."""
        return (each for operand in self.operands for each in parts(operand) if isinstance(each, Variable))

    def walk(self) -> Iterator[Statement]:
        yield self
        for statement in self.body:
            yield from statement.walk()


@dataclass
class Declare(Statement):
    """Its operand, if it has one, is the variable's value."""

    variable: Variable
    is_constant: bool = True
    length: int = 0  # of an array
    has_role: bool = False  # whether its label says more than which operator made it
    uses: int = 0


@dataclass
class Assign(Statement):
    """Its operands are a variable or an element of one, and the new value."""


@dataclass
class Effect(Statement):
    """Its operand is evaluated for what it writes to global memory, as a store is."""


@dataclass
class Loop(Statement):
    """Its operands are the counter's start and end."""

    counter: Variable
    step: int = 1
    is_entered: bool = False  # whether it surely runs. PoCL loses stores after barriers that might be skipped


@dataclass
class Branch(Statement):
    """Its operand, if it has one, is the condition."""

    is_else: bool = False


@dataclass
class Verbatim(Statement):
    """Hand-written text: a comment, a pragma or a template. Its body stands where it says `EPILOGUE`."""

    text: str


EPILOGUE = "EPILOGUE"
