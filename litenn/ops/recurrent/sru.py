"""The SRU's recurrence: as one kernel each way, and composed of ops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from litenn.core.context import context
from litenn.core.operation import operation
from litenn.core.tensor import Tensor, compute_soon, node_of, wrap
from litenn.graph import FLOAT32, Node
from litenn.ops.composed import Arrays, Grads, HandFused
from litenn.ops.elementwise.activations import relu, sigmoid
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.unary import tanh
from litenn.ops.recurrent import sru_walk
from litenn.ops.recurrent.lengths import inside
from litenn.ops.recurrent.scan import scan
from litenn.ops.shape.creation import filled
from litenn.ops.shape.joining import concat

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"tanh": tanh, "relu": relu, "identity": lambda c: c}


@dataclass
class _Recurrence(HandFused):
    activation: str
    bidirectional: bool
    keeps_states: bool  # a third result has the state before each step, for the backward pass

    def record_all(self, *inputs: Node) -> list[Node]:
        shape = inputs[0].shape[:3]
        results = {"h": shape, "last": shape[1:]} | ({"before": shape} if self.keeps_states else {})
        nodes = sru_walk.launch(
            "forward", dict(zip(self.names, inputs)), results, self.activation, self.bidirectional
        )
        compute_soon(*nodes.values())
        return list(nodes.values())

    def backward(self, arrays: Arrays, grads: Grads, outs: Sequence[Tensor]) -> Arrays:
        _, rows, width = (before := outs[2]).shape
        inputs = {name: node_of(x) for name, x in arrays.items() if name != "c0"} | {
            "before": node_of(before)
        }
        inputs |= {name: node_of(grad) for name, grad in zip(("dh", "dlast"), grads) if grad is not None}
        results = {"du": arrays["u"].shape, "dbias": (rows, 2, width), "dc0": (rows, width)}
        if "skip" in arrays:
            results["dskip"] = before.shape
        nodes = sru_walk.launch("backward", inputs, results, self.activation, self.bidirectional)
        found = {name.removeprefix("d"): wrap(node) for name, node in nodes.items()}
        return found | {"bias": found["bias"].sum(0)}

    def composed(self, arrays: Arrays) -> tuple[Tensor, Tensor]:
        return composed_recurrence(**arrays, activation=self.activation, bidirectional=self.bidirectional)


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
    keeps_states = context.grad_enabled and any(x.requires_grad for x in given.values())
    h, last, *_ = _Recurrence(tuple(given), activation, bidirectional, keeps_states).all(*given.values())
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
    """The definition of `sru_recurrence`, composed of ops."""
    steps, _, width, _ = u.shape

    def in_walking_order(x: Tensor) -> Tensor:
        return concat([x[..., : width // 2], x[::-1, :, width // 2 :]], 2) if bidirectional else x

    candidate, forget, reset = u[..., 0], sigmoid(u[..., 1] + bias[0]), sigmoid(u[..., 2] + bias[1])
    if lengths is not None:
        is_inside = inside(lengths, steps)
        candidate, forget = where(is_inside, candidate, 0.0), where(is_inside, forget, 1.0)
    c = filled(0, candidate.sum(0)) if c0 is None else c0.astype(FLOAT32)
    c, states = scan(_step, c, (in_walking_order(forget), in_walking_order((1 - forget) * candidate)))
    activated = _ACTIVATIONS[activation](in_walking_order(states))
    h = reset * (activated if mask is None else activated * mask)
    h = h + (1 - reset) * (u[..., 3] if skip is None else skip)
    return h if lengths is None else where(is_inside, h, 0.0), c


def _step(c: Tensor, kept_and_added: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    kept, added = kept_and_added
    c = kept * c + added
    return c, c
