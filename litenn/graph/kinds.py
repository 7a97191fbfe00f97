"""The kinds of op that a node can have."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from litenn.graph.dtypes import DType
from litenn.graph.nodes import Flow, Node, Op, Spec, apply
from litenn.graph.view import Layout, kept_shape


class Composite(Op):
    """Says what to compute. The lowering pass replaces it by the ops that suit its sizes and device."""

    takes_16_bits = False  # or else `lower` gets float32 inputs
    chooses_layout = False  # whether its result stays the view that `lower` gives

    def unrounded(self) -> Composite:
        """The same op, but in float32 whatever the precision was."""
        return self

    def in_padded_rows(self, *target_and_inputs: Any, **_: Any) -> Composite | None:
        """The same op, but its result is a slice of longer rows. None unless that is quicker."""
        return None

    def neutral(self, x: Node) -> float | None:
        """If it only combines elements of its input `x`, one that changes no result."""
        return None

    @abstractmethod
    def lower(self, *target_and_inputs: Any, **_: Any) -> Node | list[Node]:
        """The same result or results, given a `Target` and the inputs."""


class Alarm(NamedTuple):
    """If its `condition` holds for an element that a kernel computes, the next host read raises."""

    condition: str  # C over the op's operands `{0}`, `{1}`, ..., and after those its result
    fault: int  # the error's number, from `backend/faults.py`


class Usage(Enum):
    ONCE = "each element about once"
    COSTLY = "so often, or in such disorder, that the input had better be stored"
    LEFTOVERS = "just the elements that another reader leaves out"


class Inline(Op):
    """An op whose every element is an expression, so that it fuses into whatever reads it."""

    cost: int = 1  # roughly, instructions for one element
    is_elementwise = False  # element i reads only element i of each input
    flow = Flow.ELEMENTS
    alarms: tuple[Alarm, ...] = ()

    def reordered(self, order: Sequence[int]) -> Op | None:
        return self if self.is_elementwise else None

    def batched(self, *inputs: Any, **_: Any) -> Node | list[Node]:
        return apply(self, *inputs) if self.is_elementwise else super().batched(*inputs)

    def usage(self, node: Node) -> Sequence[Usage]:
        """How it reads each input, which decides whether that is inlined too."""
        return [Usage.ONCE] * len(node.inputs)

    def emit(self, body: Any, node: Node, index: Any) -> Any:
        """Write into a `Body` the statements for the element of `node` at a flat `Index`. Returns its value.

        The compiler itself knows how to do that for a `Formula` and a `Convert`.
        """
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Formula(Inline):
    """An element-wise op: a C expression over `{0}`, `{1}`, ..., with a space on each side of an operator.

    `$exp` is `exp`, but `vector_exp` on a CPU, whose built-in functions would not be vectorised.
    NVIDIA's cards get `ptx_exp2` for `$exp2` in the same way.
    """

    name: str
    code: str | None  # for floats and, unless they have code of their own, for all other operands
    cost: int = 1
    integer_code: str | None = None
    bool_code: str | None = None
    dtype: DType | None = None  # of the result, if that is not the last operand's
    flow: Flow = Flow.ELEMENTS
    intel_cpu_code: str | None = None  # for floats, in the GPU's kernels on that runtime
    uint32_code: str | None = None  # if `integer_code` takes its operands as ints
    alarms: tuple[Alarm, ...] = ()
    is_elementwise = True

    def infer(self, *inputs: Node) -> Spec:
        return inputs[-1].shape, inputs[-1].dtype if self.dtype is None else self.dtype


COPY = Formula("copy", "{0}", cost=0)
FUSION_BARRIER = Formula("store", "{0}", cost=0)  # a copy that ends a kernel: nothing after it fuses with it


@dataclass(frozen=True)
class Convert(Inline):
    """To another element type. A 16-bit result is rounded even if it is never stored."""

    dtype: DType
    alarms: tuple[Alarm, ...] = ()
    name = "cast"
    is_elementwise = True

    def infer(self, x: Node) -> Spec:
        return x.shape, self.dtype


class Looping(Inline):
    """Each element combines some terms in a loop, whose bounds may come with the data.

    The ops that give the terms fuse into that loop, and element-wise ops on the result come after it.
    """

    reducer: Reducer

    def neighbours(self, node: Node) -> int:
        """How many elements side by side go through the same loop, with terms that lie side by side."""
        return 1

    def write_loop(self, body: Any, node: Node, index: Any, add: Any) -> None:
        """Write the loop for the element at `index`, and call `add` in it with a node and a term's index."""
        raise NotImplementedError


class Check(Inline):
    """An op that runs for its side effect alone, and has no buffer of its own."""

    is_elementwise = True

    def targets(self, node: Node) -> list[Node]:
        """Those of its inputs that it writes to."""
        return []


class Reducer(NamedTuple):
    """A way to combine two values, and the value that changes nothing."""

    name: str
    code: str
    identity: float


@dataclass(frozen=True)
class Reduce(Op):
    """Combines elements along `axes` in one kernel. The result keeps them with size 1."""

    reducer: Reducer
    axes: tuple[int, ...]

    def infer(self, x: Node) -> Spec:
        return kept_shape(x.shape, self.axes), x.dtype

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.reducer.name


class Kernel(Op):
    """An op with a kernel of its own, which finds its inputs in buffers, in the types that were recorded."""

    has_epilogue = False  # whether it writes its result through an epilogue
    is_chain = False  # such a kernel takes numbers by value, and has many small neighbours (`litenn.chains`)

    @property
    def summed_layout(self) -> Layout | None:
        """(tiles, rows of a tile, columns), if its stores can also sum the columns of each tile."""
        return None

    def write(self, writer: Any, node: Node) -> Any:
        """The `Draft` of its kernel, from a `KernelWriter`. Or a finished `Call`, or a `HostCall`."""
        raise NotImplementedError

    def flops(self, node: Node) -> int:
        """Its floating-point operations, for profiles."""
        return 0
