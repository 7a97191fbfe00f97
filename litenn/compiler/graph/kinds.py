"""The kinds of op that a node can have."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

from litenn.compiler.graph.dtypes import BOOL, ELEMENT_TYPES, FLOAT_TYPES, UINT32, DType
from litenn.compiler.graph.view import Layout, Shape, kept_shape

if TYPE_CHECKING:
    from litenn.compiler.codegen import Body, Call, Draft, Expression, Index, KernelWriter
    from litenn.compiler.graph.nodes import Node

Spec = tuple[Shape, DType]


class Leaf(NamedTuple):
    """Has no inputs."""

    name: str


STORED = Leaf("stored")  # a buffer: the node has it now, or gets it when a plan runs
CONSTANT = Leaf("constant")  # `value` in every element
ARGUMENT = Leaf("argument")  # a number in every element, which the host passes when a plan runs


class Pick(NamedTuple):
    """One of the results of an op that has several."""

    position: int


class Flow(Enum):
    """What an op makes of its inputs, which decides whether "mixed" precision may round them."""

    PRODUCT = "sums of products, whose results are activations"
    ELEMENTS = "each result from a few elements"
    WIDENING = "the same, but the results are no activations, as those of exp are not in autocast"
    ANGLE = "the same, from an angle, which needs all its digits however large it is"
    CAST = "the same elements, which the program has asked to have in float32"
    COMPARISON = "whether elements are equal, or which is the larger"
    OTHER = "anything else, such as statistics"


class Op:
    """Computes from its inputs. Ops must be hashable, and equal only if they compute the same.

    It is no `ABC`, as the passes would then spend a tenth of their time in `isinstance`.
    """

    name: str
    flow = Flow.OTHER

    def infer(self, *inputs: Any, **_: Any) -> Spec | list[Spec]:
        """The shape rule: the result's shape and type, or a list of them. By default, the last input's."""
        return inputs[-1].shape, inputs[-1].dtype

    def reordered(self, order: Sequence[int]) -> Op | None:
        """The op that does the same if the axes of its inputs and results are put in this order, if any."""
        return None


class Composite(Op):
    """Says what to compute. The lowering pass replaces it by the ops that suit its sizes and device."""

    takes_16_bits = False  # or else `lower` gets float32 inputs
    chooses_layout = False  # whether its result stays the view that `lower` gives

    def unrounded(self) -> Composite:
        """The same op, but in float32 whatever the precision was."""
        return self

    @abstractmethod
    def lower(self, *target_and_inputs: Any, **_: Any) -> Node | list[Node]:
        """The same result or results, given a `Target` and the inputs."""


class Alarm(NamedTuple):
    """If its `condition` holds for an element that a kernel computes, the next host read raises."""

    condition: str  # C over the op's operands `{0}`, `{1}`, ..., and after those its result
    fault: int  # the error's number, from `backend/faults.py`


class Inline(Op):
    """An op whose every element is an expression, so that it fuses into whatever reads it."""

    cost: int = 1  # roughly, instructions for one element
    is_elementwise = False  # element i reads only element i of each input
    flow = Flow.ELEMENTS
    alarms: tuple[Alarm, ...] = ()

    def reordered(self, order: Sequence[int]) -> Op | None:
        return self if self.is_elementwise else None

    @abstractmethod
    def emit(self, body: Body, node: Node, index: Index) -> Expression:
        """Write the statements for the element of `node` at the flat `index`, and return its value."""


@dataclass(frozen=True, eq=False)
class Formula(Inline):
    """An element-wise op: a C expression over `{0}`, `{1}`, ..., with a space on each side of an operator.

    `$exp` is `exp`, but `vector_exp` on a CPU, whose built-in functions would not be vectorised.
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

    def emit(self, body: Body, node: Node, index: Index) -> Expression:
        dtype, traits = node.inputs[-1].dtype, body.writer.traits
        own = (
            (dtype == BOOL and self.bool_code)
            or (dtype == UINT32 and self.uint32_code)
            or (dtype not in FLOAT_TYPES and self.integer_code)
            or (traits.loses_subtractions and not traits.is_cpu and self.intel_cpu_code)
            or self.code
        )
        code = str(own).replace("$", "vector_" * traits.is_cpu)
        return body.result(code, *[body.value(operand, index) for operand in node.inputs])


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

    def emit(self, body: Body, node: Node, index: Index) -> Expression:
        (x,), target = node.inputs, ELEMENT_TYPES[self.dtype]
        template = target.from_float if x.dtype in FLOAT_TYPES else target.from_integer
        return body.result(template, body.value(x, index))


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

    fuses_stores = False  # whether it writes its result through `KernelWriter.store`

    @property
    def summed_layout(self) -> Layout | None:
        """(tiles, rows of a tile, columns), if its stores can also sum the columns of each tile."""
        return None

    @abstractmethod
    def write(self, writer: KernelWriter, node: Node) -> Draft | Call:
        """The kernel's text, arguments and work sizes."""

    def flops(self, node: Node) -> int:
        """Its floating-point operations, for profiles."""
        return 0
