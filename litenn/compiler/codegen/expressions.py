"""Typed values, and C expressions over them. A variable has a label, and gets its name when it is printed."""

from __future__ import annotations

import functools
import itertools
import string
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_PRECEDENCE = {
    operator: level
    for level, operators in enumerate(
        ["? :", "||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %"], 1
    )
    for operator in operators.split()
}
_COMPARISON, _UNARY, _ATOM = _PRECEDENCE["<"], 12, 13
_NEUTRAL = {"{0} + {1}": "0", "{0} - {1}": "0", "{0} * {1}": "1", "{0} / {1}": "1"}
_PUNCTUATION = str.maketrans(dict.fromkeys(set(string.punctuation) - {"_", "$"}, " "))


@dataclass(eq=False)
class Variable:
    label: str
    type: str = "int"
    is_fixed: bool = False  # its label is its name, as hand-written text refers to it
    owner: Variable | None = None  # whose name comes before its label, as in `weight_idx`
    serial: int = field(default_factory=itertools.count().__next__)

    def __str__(self) -> str:
        assert self.is_fixed
        return self.label


class Buffer(Variable):
    """A parameter that points to global memory. Until it has its name, a template refers to it by a key."""

    key = ""

    def __str__(self) -> str:
        return self.label if self.is_fixed else f"${self.key}"


class BlankVariable(Variable):
    """A number that is known now, but stays a `Blank` in the text."""

    def __str__(self) -> str:
        return f"${self.label}"


class Code(NamedTuple):
    """C text over its operands `{0}`, `{1}`, ..., with a space on each side of an operator."""

    template: str
    operands: tuple[Expression, ...]
    type: str | None  # None if C may give it another type than that of the variable that holds it


Expression = Variable | Code | str  # text is a literal


class Gap(NamedTuple):
    """One place of an operand in a template."""

    before: str
    position: int
    precedence: int  # an operand that binds less tightly needs brackets
    is_conditional: bool  # whether C may skip it


class Form(NamedTuple):
    slots: list[Gap]
    end: str
    precedence: int


def code(template: str, *operands: Expression | int, type: str | None = "int") -> Expression:
    values = tuple(str(each) if isinstance(each, int) else each for each in operands)
    is_first = template == "{0}" or (template in _NEUTRAL and values[1] == _NEUTRAL[template])
    return values[0] if is_first else Code(template, values, type)


def all_of(conditions: Iterable[Expression]) -> Expression:
    return functools.reduce(lambda a, b: code("{0} && {1}", a, b), conditions)


def parts(expression: Expression) -> Iterator[Expression]:
    """`expression` and all inside it, each as often as it is printed."""
    yield expression
    if isinstance(expression, Code):
        for slot in form_of(expression.template).slots:
            yield from parts(expression.operands[slot.position])


def text_of(expression: Expression, name_of: Callable[[Variable], str], precedence: int = 0) -> str:
    if isinstance(expression, Variable):
        return name_of(expression)
    if isinstance(expression, str):
        text, own = expression, _UNARY if expression.startswith("-") else _ATOM
    else:
        slots, end, own = form_of(expression.template)
        text = "".join(
            [
                slot.before + text_of(expression.operands[slot.position], name_of, slot.precedence)
                for slot in slots
            ]
        )
        text += end
    return f"({text})" if own < precedence else text


@functools.lru_cache(maxsize=4096)
def words_in(text: str) -> list[str]:
    """The names and numbers in hand-written C, without its comments."""
    return " ".join(line.partition("//")[0] for line in text.splitlines()).translate(_PUNCTUATION).split()


@functools.lru_cache(maxsize=4096)
def form_of(template: str) -> Form:
    pieces = list(string.Formatter().parse(template))
    texts = [text for text, *_ in pieces] + [""]
    positions = [int(position) for _, position, *_ in pieces if position]
    slots, is_conditional = [], False
    for before, position, after in zip(texts, positions, texts[1:]):
        is_conditional |= any(operator in before for operator in ("?", "&&", "||"))
        slots.append(Gap(before, position, _needed_between(before, after), is_conditional))
    depths = itertools.accumulate((each in "([") - (each in ")]") for each in template)
    outermost = "".join(each for each, depth in zip(template, depths) if not depth).split()
    alone = _UNARY if template[0] in "-!~(" else _ATOM
    return Form(slots, texts[len(slots)], min(_PRECEDENCE.get(word, alone) for word in outermost))


def _needed_between(before: str, after: str) -> int:
    """The least precedence of an operand between these texts."""
    left = _PRECEDENCE.get(before.split()[-1], 0) if before.endswith(" ") else 0
    right = _PRECEDENCE.get(after.split()[0], 0) if after.startswith(" ") else 0
    if before.endswith((")", "-", "!", "~")):
        return _UNARY if before.endswith(")") else _ATOM
    if _PRECEDENCE["|"] <= max(left, right) <= _COMPARISON:  # few readers know how C orders these
        return _COMPARISON + 1
    return max(left + bool(left), _PRECEDENCE["=="] if after.startswith(" ?") else right)
