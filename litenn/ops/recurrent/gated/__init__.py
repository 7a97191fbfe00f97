"""The recurrence of an LSTM or a GRU, as one kernel for each pass.

Only what depends on the last step is in that kernel: one product, then the gates. The input's part of the
gates is one large product beforehand, and the weight's gradient another afterwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from litenn import graph
from litenn.compiler.target import Target
from litenn.core.context import context
from litenn.core.operation import operation
from litenn.core.tensor import Tensor, compute_soon, node_of, wrap
from litenn.graph import FLOAT32, Composite, Node, Span, Spec, ceil_div, decided, round_up
from litenn.ops.composed import Arrays, Grads, HandFused
from litenn.ops.matrix.contraction import Contract
from litenn.ops.recurrent.gated import cpu, gpu, layouts
from litenn.ops.recurrent.gated.cells import GRU_CELL, LSTM_CELL, GatedCell, composed_recurrence
from litenn.ops.recurrent.gated.passes import WIDTH_STEP, Pass, axes_of
from litenn.ops.shape.joining import stack
from litenn.ops.shape.slicing import Pad

__all__ = ["GRU_CELL", "LSTM_CELL", "GatedCell", "composed_recurrence", "recurrence"]


@operation
def recurrence(
    cell: GatedCell,
    from_input: Tensor,
    weight: Tensor,
    bias: Tensor,
    firsts: Sequence[Tensor] = (),
    lengths: Tensor | None = None,
) -> list[Tensor]:
    """The outputs (T, B, D, H) of D directions, followed by each kind of last state (D, B, H).

    For G gates, `from_input` is (T, B, D, G, H), `weight` (D, G, H, H) and `bias` (D, G, H). The first states
    are zeros by default. Past its entry in `lengths`, a row gives zeros and keeps its states.
    """
    _, rows, directions, gates, width = from_input.shape
    padded_width = round_up(width, WIDTH_STEP)
    target = Target(weight.device, weight.device.traits)
    problem = layouts.Problem(ceil_div(rows, layouts.BLOCK_ROWS), directions, padded_width, 1, gates)
    may_walk = rows and target.traits.walks_sequences
    if not (
        may_walk
        and (target.traits.is_cpu or decided(layouts.suits_kernels, target, context.precision, problem))
    ):
        return composed_recurrence(cell, from_input, weight, bias, firsts, lengths)

    def widened(x: Tensor, axes: int = 1) -> Tensor:
        """Units that get nothing but zeros stay zero."""
        shape = (*x.shape[:-axes], *[padded_width] * axes)
        return x if shape == x.shape else Pad(tuple(map(Span, x.shape)), shape)(x)

    arrays = {"from_input": widened(from_input), "weight": widened(weight, 2), "bias": widened(bias)}
    arrays |= {f"first_{state}": widened(x) for state, x in zip(cell.states, firsts)}
    arrays |= {} if lengths is None else {"lengths": lengths}
    results = _Recurrence(tuple(arrays), cell).all(*arrays.values())
    if results[0].requires_grad:
        compute_soon(*map(node_of, results))
    return [x[..., :width] for x in results[: 1 + len(cell.states)]]


@dataclass
class _Recurrence(HandFused):
    cell: GatedCell

    def record_all(self, *inputs: Node) -> list[Node]:
        results = ["output", *self._each_state("last_{}"), "h_before", "saved"]
        return [*self._walk("forward", dict(zip(self.names, inputs)), results).values()]

    def backward(self, arrays: Arrays, grads: Grads, outs: Sequence[Tensor]) -> Arrays:
        weight, (h_before, saved) = arrays["weight"], outs[-2:]
        given = {"saved": saved, "weight": weight, "lengths": arrays.get("lengths")}
        given |= dict(zip(["output_grad", *self._each_state("last_{}_grad")], grads))
        wanted = ["product", *self.cell.states, *["input"] * (self.cell is GRU_CELL)]
        results = [f"{name}_grad" for name in wanted]
        nodes = self._walk(
            "backward", {name: node_of(x) for name, x in given.items() if x is not None}, results
        )
        found = {name: wrap(node) for name, node in zip(wanted, nodes.values())}
        by_product = found["product"]
        # The walk ends before the product that leads to the first h, whose gradient is seldom wanted.
        last_walked = stack([by_product[-d, :, d] for d in range(len(weight))])
        return {f"first_{state}": found[state] for state in self.cell.states} | {
            "from_input": found.get("input", by_product),
            "weight": Contract("TBdgu", "TBdk", "dguk")(by_product, h_before[:, :, :, 0]),
            "bias": by_product.flatten(2).sum((0, 1)).reshape(weight.shape[:3]),
            "first_h": found["h"] + Contract("dBgu", "dguk", "dBk")(last_walked, weight),
        }

    def composed(self, arrays: Arrays) -> list[Tensor]:
        from_input, weight, bias, *firsts = (x for name, x in arrays.items() if name != "lengths")
        return composed_recurrence(self.cell, from_input, weight, bias, firsts, arrays.get("lengths"))

    def _each_state(self, pattern: str) -> list[str]:
        return [pattern.format(state) for state in self.cell.states]

    def _walk(self, way: str, inputs: dict[str, Node], results: Sequence[str]) -> dict[str, Node]:
        _, rows, directions, *_ = next(iter(inputs.values())).shape
        if "lengths" in inputs:
            inputs["lengths"] = graph.broadcast(inputs["lengths"], (directions, rows))
        op = _Walk(Pass(self.cell, way, directions == 2, tuple(inputs), tuple(results)), context.precision)
        return dict(zip(results, graph.apply_all(op, *inputs.values())))


@dataclass(frozen=True)
class _Walk(Composite):
    own: Pass
    precision: str
    name = "walk"
    takes_16_bits = True

    def infer(self, *inputs: Node) -> list[Spec]:
        return [(shape, FLOAT32) for shape in self.own.result_shapes(inputs)]

    def batched(self, *inputs: Node) -> list[Node]:
        """The examples become more rows or, if they have weights of their own, more directions."""
        named, size = dict(zip(self.own.input_names, inputs)), inputs[0].shape[0]
        axis = (
            "b" if all(graph.is_shared(x) for name, x in named.items() if "b" not in axes_of(name)) else "d"
        )
        arrays = (
            graph.folded(x, axes_of(name).index(axis)) if axis in axes_of(name) else graph.first_example(x)
            for name, x in named.items()
        )
        results = zip(self.own.result_names, graph.apply_all(self, *arrays))
        return [graph.unfolded(x, axes_of(name).index(axis), size) for name, x in results]

    def lower(self, target: Target, *inputs: Node) -> list[Node]:
        if target.traits.is_cpu:
            return cpu.walk(self.own, target.traits, inputs)
        return gpu.walk(self.own, layouts.resources(target, self.precision), inputs)
