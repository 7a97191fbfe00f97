"""The *epilogue* of a matrix product: the ops that each result goes through on its way to memory."""

from contextlib import nullcontext
from typing import cast

from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.expressions import Variable, code
from litenn.compiler.codegen.index import Axis, Index
from litenn.compiler.codegen.printing import free_name
from litenn.compiler.codegen.statements import Branch, Verbatim
from litenn.compiler.codegen.tidy import tidied
from litenn.compiler.codegen.writer import KernelWriter
from litenn.graph import ELEMENT_TYPES, Node, Reduce


def tile_totals(writer: KernelWriter) -> dict[str, Node]:
    """The reductions that are fused into a template's stores, by their roles.

    For each, the template declares a vector `own_<role>`, and gets a parameter `partial_<role>`.
    """
    totals: dict[str, Node] = {}
    for node in writer.results:
        if isinstance(node.op, Reduce):
            totals[free_name(writer.roles.of_output(node).removeprefix("partial_"), totals)] = node
    return totals


def write_epilogue(body: Body, index: Index, pack: Axis | None = None) -> None:
    """Fill in a template's `EPILOGUE`: take `dot_product` through the fused ops, to `index`.

    With a `pack`, there is an array of `dot_products` instead.
    """
    writer = body.writer
    product = Variable("dot_products" if pack else "dot_product", "float", is_fixed=True)
    within = pack.variable if pack and pack.size > 1 else "0"
    own, totals = code("{0}[{1}]", product, within, type="float") if pack else product, tile_totals(writer)
    with body.each_in(pack) if pack else nullcontext():
        body.hold(writer.results[0], body.rounded(writer.results[0], own))
        for role, node in totals.items():
            writer.output(node, f"partial_{role}")
            c_type, term = ELEMENT_TYPES[node.dtype].computed, body.value(node.inputs[0], index, node)
            total = code(
                f"(({c_type}*)&{{0}})[{{1}}]", Variable(f"own_{role}", is_fixed=True), within, type=c_type
            )
            body.assign(total, code(cast(Reduce, node.op).reducer.code, total, term, type=c_type))
        body.compute_and_store([x for x in writer.results if x not in totals.values()], index)
    writer.epilogue = tidied(body.finished())
    if isinstance(writer.epilogue[0], Verbatim):  # a pragma must open a block
        writer.epilogue = [Branch([], body=writer.epilogue)]
