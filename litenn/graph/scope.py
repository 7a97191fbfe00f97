"""Which of the user's calls a node belongs to, and what its values are called there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from litenn.graph.view import Shape


@dataclass(eq=False, slots=True)
class Scope:
    """One call of an op. Kernels take their names from it, never from a layer's position."""

    op_name: str
    # Such as "weight" or "mean", by the serials of nodes, which this must not keep alive.
    roles: dict[float, str]
    op: object = None  # the function or class, whose docstring says what it computes
    shapes: dict[str, Shape] | None = None  # of the arguments, under `jit`
    is_mixed: bool = False  # whether its activations may be kept in bfloat16
    place: Callable[[], str] | None = None  # says where the user called it, under `check_nans`
    models: dict[float, float] = field(default_factory=dict)  # by serials too; see `typed_like`
    is_gradient: bool = False  # whether it is that call's backward pass
    repeats: int = 0  # how often `recompute` has copied it. Equal nodes merge only if this is equal too

    @property
    def name(self) -> str:
        return f"{self.op_name}_grad" if self.is_gradient else self.op_name


NO_SCOPE = Scope("", {})
current_scope = ContextVar("scope", default=NO_SCOPE)


@contextmanager
def in_scope(scope: Scope) -> Iterator[None]:
    """The nodes that are made in this block belong to `scope`."""
    token = current_scope.set(scope)
    try:
        yield
    finally:
        current_scope.reset(token)
