"""The SRU's recurrence: as one kernel each way, and composed of ops."""

from collections.abc import Callable, Sequence

from litenn.compiler.graph import FLOAT32
from litenn.core import autograd
from litenn.core.context import context
from litenn.core.operation import derive_all, operation
from litenn.core.tensor import Tensor, compute_soon, node_of, wrap
from litenn.ops.elementwise.activations import relu, sigmoid
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.unary import tanh
from litenn.ops.recurrent import sru_walk
from litenn.ops.shape.creation import filled, positions
from litenn.ops.shape.joining import concat, stack

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"tanh": tanh, "relu": relu, "identity": lambda c: c}


@operation
def sru_recurrence(
    u: Tensor,
    bias: Tensor,
    skip: Tensor | None = None,
    c0: Tensor | None = None,
    mask: Tensor | None = None,
    lengths: Tensor | None = None,
    activation: str = "tanh",
    bidirectional: bool = False,
) -> tuple[Tensor, Tensor]:
    """The outputs (L, B, D) and the last state (B, D), for `u` (L, B, D, k) and `bias` (2, D).

    With k = 3, `skip` is (L, B, D). `c0` and `mask` are (B, D), and `lengths` (B,).
    """
    optional = {"skip": skip, "c0": c0, "mask": mask, "lengths": lengths}
    given = {"u": u, "bias": bias} | {name: x for name, x in optional.items() if x is not None}
    if not u.size:
        return composed_recurrence(**given, activation=activation, bidirectional=bidirectional)
    names = list(given)
    results = {"h": u.shape[:3], "last": u.shape[1:3]}
    if context.grad_enabled and any(x.requires_grad for x in given.values()):
        results["before"] = u.shape[:3]  # the state before each step, for the backward pass
    nodes = sru_walk.launch(
        "forward", {name: node_of(x) for name, x in given.items()}, results, activation, bidirectional
    )
    compute_soon(*nodes.values())

    def rule(grads: list[Tensor | None], outs: list[Tensor], *inputs: Tensor) -> Sequence[Tensor | None]:
        arrays = dict(zip(names, inputs))
        if context.grad_enabled:
            found = _composed_gradients(arrays, grads, activation, bidirectional)
        else:
            found = _kernel_gradients(arrays, grads, outs[2], activation, bidirectional)
        return [found.get(name) for name in names]

    h, last, *_ = derive_all(list(nodes.values()), list(given.values()), rule)
    return h, last


@operation
def composed_recurrence(
    u: Tensor,
    bias: Tensor,
    skip: Tensor | None = None,
    c0: Tensor | None = None,
    mask: Tensor | None = None,
    lengths: Tensor | None = None,
    activation: str = "tanh",
    bidirectional: bool = False,
) -> tuple[Tensor, Tensor]:
    """The definition of `sru_recurrence`, with ops for each time step."""
    steps, rows, width, _ = u.shape

    def in_walking_order(x: Tensor) -> Tensor:
        return concat([x[..., : width // 2], x[::-1, :, width // 2 :]], 2) if bidirectional else x

    candidate, forget, reset = u[..., 0], sigmoid(u[..., 1] + bias[0]), sigmoid(u[..., 2] + bias[1])
    if lengths is not None:
        is_inside = positions((steps, 1, 1), u.device) < lengths.reshape(rows, 1)
        candidate, forget = where(is_inside, candidate, 0.0), where(is_inside, forget, 1.0)
    c = filled(0, candidate.sum(0)) if c0 is None else c0.astype(FLOAT32)
    states, c = running_states(in_walking_order(forget), in_walking_order((1 - forget) * candidate), c)
    activated = _ACTIVATIONS[activation](in_walking_order(states))
    h = reset * (activated if mask is None else activated * mask)
    h = h + (1 - reset) * (u[..., 3] if skip is None else skip)
    return h if lengths is None else where(is_inside, h, 0.0), c


@operation
def running_states(kept: Tensor, added: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """c ← kept[t]·c + added[t] for each step t. Gives all the states, and the last."""
    states = []
    for factor, term in zip(kept, added):
        c = factor * c + term
        states.append(c)
    return stack(states) if states else added, c


def _kernel_gradients(
    arrays: dict[str, Tensor],
    grads: Sequence[Tensor | None],
    before: Tensor,
    activation: str,
    bidirectional: bool,
) -> dict[str, Tensor]:
    _, rows, width = before.shape
    inputs = {name: x for name, x in arrays.items() if name != "c0"} | {"before": before}
    inputs |= {name: grad for name, grad in zip(("dh", "dlast"), grads) if grad is not None}
    results = {"du": arrays["u"].shape, "dbias": (rows, 2, width), "dc0": (rows, width)}
    if "skip" in arrays:
        results["dskip"] = before.shape
    nodes = sru_walk.launch(
        "backward", {name: node_of(x) for name, x in inputs.items()}, results, activation, bidirectional
    )
    found = {name.removeprefix("d"): wrap(node) for name, node in nodes.items()}
    return found | {"bias": found["bias"].sum(0)}


def _composed_gradients(
    arrays: dict[str, Tensor], grads: Sequence[Tensor | None], activation: str, bidirectional: bool
) -> dict[str, Tensor]:
    """Gradients that can be differentiated again."""
    # `u` is computed from `skip`. Through these twins, each input gets its direct share alone.
    twins = {name: x.astype(FLOAT32) for name, x in arrays.items() if x.requires_grad}
    outs = composed_recurrence(**arrays | twins, activation=activation, bidirectional=bidirectional)
    first, *others = [(out * grad).sum() for out, grad in zip(outs, grads) if grad is not None]
    return dict(zip(twins, autograd.grad(sum(others, first), list(twins.values()), create_graph=True)))
