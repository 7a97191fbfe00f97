"""The loop of a `Looping` op, in which the elements of a pack each combine their terms."""

from typing import Protocol

from litenn.compiler.codegen.expressions import Expression, code
from litenn.compiler.codegen.index import Index
from litenn.compiler.codegen.loops import Loops
from litenn.graph import (
    Looping,
    Node,
    literal,
    widened_type,
)


class Add(Protocol):
    def __call__(self, terms: Node, index: Index, weight: Expression = "") -> None:
        """In a `Looping` op's loop: combine this term with its total, and its neighbours with theirs."""


def write_terms(node: Node, op: Looping, loops: Loops) -> Expression:
    """One loop serves a whole pack. Returns the total of the pack's element at hand."""
    body, pack, variable = loops.body, loops.pack, loops.body.variable_for(node)
    identity = literal(widened_type(node.dtype).type(op.reducer.identity))
    total: Expression = body.declare(variable, is_constant=False, length=pack.size)
    total = code("{0}[{1}]", total, pack.variable if pack.size > 1 else "0", type=variable.type)
    with body.each_in(pack):
        body.assign(total, identity)

    def add(terms: Node, index: Index, weight: Expression = "") -> None:
        with body.each_in(pack):
            term = body.value(terms, Index.combine((index, Index.of([(pack, 1)])), (1, 1)), node)
            term = code("{0} * {1}", weight, term, type="float") if weight else term
            body.assign(total, code(op.reducer.code, total, term, type=variable.type))

    op.write_loop(body, node, Index.combine([Index.row_major(loops.axes)], [pack.size]), add)
    return total
