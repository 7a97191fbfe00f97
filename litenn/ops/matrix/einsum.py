"""Einstein's notation, as a chain of products of two operands each."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from litenn.core.arrays import as_shape
from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike
from litenn.graph import Shape, example
from litenn.ops.elementwise.formula import promoted
from litenn.ops.matrix.contraction import Contract
from litenn.ops.shape.diagonals import diagonal
from litenn.ops.shape.views import transpose, with_shape

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_UNNAMED = "αβγδεζηθ"  # the axes that "..." stands for


class _Operand(NamedTuple):
    x: Tensor
    axes: str


@operation
def einsum(equation: str, *operands: TensorLike) -> Tensor:
    """A sum of products of `operands`, by an `equation` in NumPy's notation, such as "bij,bjk->bik".

    The smallest products are made first.
    """
    if not isinstance(equation, str) or not operands:
        raise TypeError("einsum takes an equation such as 'ij,jk->ik', followed by its operands")
    tensors = promoted(*operands, wraps=True)
    op = f"einsum {equation!r} of {' and '.join(str(example(x.shape)) for x in tensors)}"
    terms, result = _parsed(op, equation, [x.shape for x in tensors])
    sizes = _sizes(op, terms, [x.shape for x in tensors])
    as_shape(sizes[letter] for letter in result)
    waiting = [_distinct(_Operand(x, axes), sizes) for x, axes in zip(tensors, terms)]

    def kept(*places: int) -> str:
        """The axes of these operands that the result or another operand has too."""
        needed = result + "".join(each.axes for place, each in enumerate(waiting) if place not in places)
        own = dict.fromkeys(letter for place in places for letter in waiting[place].axes)
        return "".join(letter for letter in own if letter in needed)

    waiting = [_summed(each, kept(place)) for place, each in enumerate(waiting)]
    while len(waiting) > 1:
        pairs = itertools.combinations(range(len(waiting)), 2)
        first, second = min(pairs, key=lambda pair: math.prod(sizes[letter] for letter in kept(*pair)))
        axes = kept(first, second) if len(waiting) > 2 else result
        b, a = waiting.pop(second), waiting.pop(first)
        waiting.append(_Operand(Contract(a.axes, b.axes, axes).checked("einsum", a.x, b.x), axes))
    x, axes = waiting[0]
    return transpose(x, [axes.index(letter) for letter in result])


def _parsed(op: str, equation: str, shapes: Sequence[Shape]) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the result."""
    left, arrow, result = "".join(equation.split()).partition("->")
    terms = left.split(",")
    if not all(_TERM.fullmatch(term) for term in (*terms, result)):
        raise ValueError(f"{op}: each term must be letters, with at most one '...'")
    if len(terms) != len(shapes):
        raise ValueError(f"{op}: there are {len(terms)} terms for {len(shapes)} operands")
    spare = [len(shape) - len(term.replace("...", "")) for term, shape in zip(terms, shapes)]
    for term, shape, count in zip(terms, shapes, spare):
        if count < 0 or (count and "..." not in term):
            raise ValueError(f"{op}: {term!r} does not name the {len(shape)} axes of {shape}")
    unnamed = _UNNAMED[: max(spare)]
    terms = [term.replace("...", unnamed[len(unnamed) - count :]) for term, count in zip(terms, spare)]
    if not arrow:
        result = "..." + "".join(sorted(x for x, count in Counter(left).items() if count == 1 and x != ","))
    result = result.replace("...", unnamed)
    if len(set(result)) < len(result) or not set(unnamed) <= set(result) <= set("".join(terms)):
        raise ValueError(f"{op}: the result must name axes of the operands, each once, and keep their '...'")
    return terms, result


def _sizes(op: str, terms: Sequence[str], shapes: Sequence[Shape]) -> dict[str, int]:
    """The size of each letter. A size of 1 broadcasts between operands, but not within one."""
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes):
        own = dict(zip(term, shape))
        for letter, size in zip(term, shape):
            known = sizes.get(letter, 1)
            if size != own[letter] or (size != known and 1 not in (size, known)):
                name = "..." if letter in _UNNAMED else letter
                raise ValueError(f"{op}: the axes called {name!r} differ in size")
            sizes[letter] = known if size == 1 else size
    return sizes


def _distinct(operand: _Operand, sizes: dict[str, int]) -> _Operand:
    """Without the axes that only broadcast, and with the diagonal of those that share a letter."""
    own = [(letter, size) for letter, size in zip(operand.axes, operand.x.shape) if size == sizes[letter]]
    x, axes = with_shape(operand.x, tuple(size for _, size in own)), "".join(letter for letter, _ in own)
    while twice := next((letter for letter in axes if axes.count(letter) > 1), None):
        x = diagonal(x, 0, axes.index(twice), axes.index(twice, axes.index(twice) + 1))
        axes = axes.replace(twice, "", 2) + twice
    return _Operand(x, axes)


def _summed(operand: _Operand, kept: str) -> _Operand:
    x, axes = operand
    if kept == axes:
        return operand
    return _Operand(x.sum([i for i, letter in enumerate(axes) if letter not in kept]).astype(x.dtype), kept)
