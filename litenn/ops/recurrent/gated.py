"""LSTM and GRU over a whole sequence.

Only what depends on the last step stays in the loop: one product, then the gates in one kernel. The input's
part of the gates is one product beforehand, and each weight's gradient one product afterwards.
"""

from collections.abc import Callable, Sequence
from functools import partial

from litenn.compiler import graph
from litenn.compiler.graph import INT32, Node
from litenn.core import autograd
from litenn.core.context import context, grad_mode, no_grad
from litenn.core.operation import derive, derive_all, named, on_host, operation
from litenn.core.repeating import Body, repeatable
from litenn.core.tensor import Tensor, node_of, tensor, wrap
from litenn.ops.elementwise.activations import sigmoid
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import Elementwise
from litenn.ops.elementwise.unary import tanh
from litenn.ops.index.gathering import gather
from litenn.ops.matrix.contraction import Contract
from litenn.ops.matrix.matmul import dense
from litenn.ops.shape.creation import filled, positions
from litenn.ops.shape.joining import concat, split, stack, unstack
from litenn.ops.shape.views import with_shape

Cell = Callable[..., list[Tensor]]
"""The next state, h first, from the input's part of the gates, the part of h, and the state."""

_LSTM_GATES = Elementwise(
    "lstm_gates",
    "{0} ? $bounded_tanh({1}) : 1.0f / (1.0f + $exp(-{1}))",
    cost=22,
    rule=lambda grad, out, is_tanh, total: [None, grad * (1 - out) * where(is_tanh, 1 + out, out)],
)


def lstm_cell(from_input: Tensor, from_hidden: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
    gates = named(_LSTM_GATES(_is_third(from_input, h), named(from_input + from_hidden, "total")), "gates")
    admit, forget, candidate, reveal = split(gates, 4, -1)
    c = named(forget * c + admit * candidate, "cell")
    return [named(reveal * tanh(c), "hidden"), c]


def gru_cell(from_input: Tensor, from_hidden: Tensor, h: Tensor) -> list[Tensor]:
    total = from_input + from_hidden
    reset, keep, unreset = split(where(_is_third(total, h), total, sigmoid(total)), 3, -1)
    candidate = tanh(unreset - (1 - reset) * split(from_hidden, 3, -1)[2])
    return [candidate + keep * (h - candidate)]


def _is_third(gates: Tensor, h: Tensor) -> Tensor:
    """Where the candidate lies. Gates that are activated before they are split fuse into their product."""
    column, size = positions(gates.shape[-1:], gates.device), h.shape[-1]
    return named((column >= 2 * size) & (column < 3 * size), "is_candidate")


def through_time(
    cell: Cell, from_input: Tensor, weight: Tensor, bias: Tensor, *start: Tensor
) -> list[Tensor]:
    """h (T, ..., H) after each step of `from_input` (T, ..., gates · H), followed by the last state."""
    steps: list[list[Node]] = []  # what `cell` was given
    will_go_back = context.grad_enabled
    with no_grad():
        state, transposed = [_in_order(each) for each in start], _in_order(weight.T).T
        times, hidden = _times(from_input), []
        step: Body = partial(_step, cell, from_input, transposed, bias)
        step = step if context.recording is None else repeatable(step, times[0], *state)
        for time in times:
            x, from_hidden, *after = step(time, *state)
            if will_go_back:
                steps.append([node_of(each) for each in (x, from_hidden, *state)])
            state = after
            hidden.append(state[0])
        results = [stack(hidden), *state]

    def rule(grads: list[Tensor | None], outs: list[Tensor], *inputs: Tensor) -> list[Tensor]:
        arriving = [filled(0, out) if grad is None else grad for grad, out in zip(grads, outs)]
        if not context.grad_enabled:
            return _back_through_time(cell, steps, inputs[1], outs[0], *arriving)
        # This pass will be differentiated in its turn, so it needs the history of every step.
        inputs = tuple(
            x.astype(x.dtype) if x.requires_grad else tensor(x, requires_grad=True) for x in inputs
        )
        return _pulled_back(_composite(cell, *inputs), arriving, inputs)

    return derive_all([node_of(each) for each in results], [from_input, weight, bias, *start], rule)


def _composite(cell: Cell, from_input: Tensor, weight: Tensor, bias: Tensor, *start: Tensor) -> list[Tensor]:
    """`through_time`, of plain ops."""
    states = [list(start)]
    for x in unstack(from_input):
        states.append(cell(x, dense(states[-1][0], weight, bias), *states[-1]))
    return [stack([state[0] for state in states[1:]]), *states[-1]]


@operation
def _step(
    cell: Cell, from_input: Tensor, weight: Tensor, bias: Tensor, time: Tensor, *state: Tensor
) -> list[Tensor]:
    terms = _at(from_input, time), dense(state[0], weight, bias)
    return [*terms, *cell(*terms, *state)]


def _back_through_time(
    cell: Cell,
    steps: Sequence[Sequence[Node]],
    weight: Tensor,
    hidden: Tensor,
    by_hidden: Tensor,
    *last: Tensor,
) -> list[Tensor]:
    def step_back(time: Tensor, *given_and_grads: Tensor) -> list[Tensor]:
        given, (by_h, *by_rest) = given_and_grads[: -len(last)], given_and_grads[-len(last) :]
        with grad_mode(True):
            leaves = [tensor(each, requires_grad=True) for each in given]
            state = cell(*leaves)
        by_x, by_product, by_h, *by_rest = _pulled_back(
            state, [by_h + _at(by_hidden, time), *by_rest], leaves
        )
        return [by_x, by_product, by_h + by_product @ weight, *by_rest]

    times, by_state, by_terms = _times(hidden), list(last), []
    repeat = repeatable(step_back, times[0], *map(wrap, steps[0]), *last)
    for given, time in zip(steps[::-1], times[::-1]):
        by_x, by_product, *by_state = repeat(time, *map(wrap, given), *by_state)
        by_terms.append((by_x, by_product))
    by_input, by_products = (stack(each) for each in zip(*by_terms[::-1]))
    earlier, axes = concat([wrap(steps[0][2])[None], hidden[:-1]]), "TB"[: hidden.ndim - 1]
    by_weight = Contract(f"{axes}g", f"{axes}h", "gh")(by_products, earlier)
    return [by_input, by_weight, by_products.sum(range(len(axes))), *by_state]


def _pulled_back(ys: Sequence[Tensor], grads: Sequence[Tensor], xs: Sequence[Tensor]) -> list[Tensor]:
    """The gradients of `xs`, when `grads` arrive at `ys`."""
    create_graph = context.grad_enabled
    with grad_mode(True):
        joint = derive(graph.constant(0, (), ys[0].dtype, ys[0].device), ys, lambda *_: grads)
    return autograd.grad(joint, xs, create_graph=create_graph)


def _times(sequence: Tensor) -> list[Tensor]:
    """0, 1, ... as kernel arguments. As a slice's offset, each would make its step's kernels a new text."""
    count = len(sequence)
    return [wrap(node) for node in on_host(lambda: range(count), [INT32] * count)(sequence.device)]


def _at(sequence: Tensor, time: Tensor) -> Tensor:
    table = with_shape(sequence, (1, len(sequence), sequence.size // len(sequence)))
    return with_shape(gather(table, with_shape(time, (1, 1))), sequence.shape[1:])


@operation
def _in_order(x: Tensor) -> Tensor:
    """A copy that is read faster than a view or a constant, and by the same kernel as any other."""
    return wrap(graph.apply(graph.FUSION_BARRIER, node_of(x)))
