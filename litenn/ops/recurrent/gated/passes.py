"""What the kernels of all devices share: the arrays of each pass, and the text of a step.

At each step a row sends a *message* to its next one, which multiplies it by a matrix. Forward, that is h, and
the products are the gates. Backward, it is the gates' gradients, and the products are the gradient of h.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from litenn import graph
from litenn.backend import macros
from litenn.compiler.codegen import KernelWriter, helpers, templates
from litenn.graph import ELEMENT_TYPES, Kernel, Node, Shape, View, example
from litenn.ops.recurrent.gated.cells import GatedCell

WIDTH_STEP = 16  # the kernels take whole vectors of units
_SAVED = 5  # values of a unit, that each step keeps for the backward pass

# The axes of each array: time, batch, direction, gate and unit. All others are states.
_AXES = {
    **dict.fromkeys(("from_input", "h_before", "saved", "product_grad", "input_grad"), "tbdgu"),
    **dict.fromkeys(("output", "output_grad"), "tbdu"),
    "weight": "dguk",
    "bias": "dgu",
    "lengths": "db",
}
_STATE_AXES = "dbu"


class Sizes(NamedTuple):
    steps: int
    rows: int
    directions: int
    width: int
    sent: int  # values that a unit adds to each message
    received: int  # products that a unit gets of it


class Pass(NamedTuple):
    """Its inputs start with an array of all steps, and the weight."""

    cell: GatedCell
    way: str  # "forward" or "backward"
    is_bidirectional: bool  # whether every other direction starts at the end
    input_names: tuple[str, ...]
    result_names: tuple[str, ...]

    @property
    def is_forward(self) -> bool:
        return self.way == "forward"

    @property
    def messages(self) -> str:
        """The result that holds them."""
        return "h_before" if self.is_forward else "product_grad"

    def sizes(self, inputs: Sequence[Node]) -> Sizes:
        steps, rows, directions, _, width = inputs[0].shape
        sent, received = (1, self.cell.gates) if self.is_forward else (self.cell.gates, 1)
        return Sizes(steps, rows, directions, width, sent, received)

    def result_shapes(self, inputs: Sequence[Node]) -> list[Shape]:
        sizes, parts = dict(zip("tbdgu", inputs[0].shape)), {"h_before": 1, "saved": _SAVED}
        return [
            tuple(parts.get(name, self.cell.gates) if axis == "g" else sizes[axis] for axis in axes_of(name))
            for name in self.result_names
        ]

    def matrix(self, weight: Node) -> Node:
        """(D, products, K): each product is the dot product of one of its rows with the message."""
        directions, gates, width, _ = weight.shape
        matrix = graph.reshaped(weight, (directions, gates * width, width))
        return matrix if self.is_forward else graph.permuted(matrix, (0, 2, 1))


@dataclass(frozen=True)
class WalkKernel(Kernel):
    own: Pass

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.own.cell.name}_{self.own.way}"

    def flops(self, node: Node) -> int:
        steps, rows, directions, width, sent, received = self.own.sizes(node.inputs)
        return 2 * steps * rows * directions * sent * received * width**2

    def body(self, writer: KernelWriter, node: Node, walk: str, **values: object) -> str:
        """Declare the arrays and sizes, and fill in the template `walk` with this pass's step."""
        own, sizes = self.own, self.own.sizes(node.inputs)
        arrays = dict(zip(own.result_names, writer.results)) | dict(zip(own.input_names, node.inputs))
        if own.is_forward and arrays["saved"] not in writer.storage.in_memory:
            del arrays["saved"]
        writer.input(arrays.pop("weight"), "weight")
        for name, array in arrays.items():
            (writer.output if name in own.result_names else writer.input)(array, name)
            _define_accessor(writer, name, array.view)
        writer.define_each(writer.argument, steps=sizes.steps, rows=sizes.rows)
        writer.define(DIRECTIONS=sizes.directions, WIDTH=sizes.width, RECEIVED=sizes.received)
        writer.define(K=sizes.sent * sizes.width)
        first, second = ("(step)", "STEPS - 1 - (step)")[:: 1 if own.is_forward else -1]
        writer.define(
            f"#define time_of(step) ({f'd % 2 ? {second} : {first}' if own.is_bidirectional else first})",
            f"#define sigmoid(x) (1.0f / (1.0f + {helpers.best_for(writer.traits, 'exp')}(-(x))))",
            f"#define squash(x) {helpers.best_for(writer.traits, 'bounded_tanh')}(x)",
        )

        def load(name: str, gate: int = 0) -> Load | None:
            if name not in arrays:
                return None
            place = ", ".join(str(gate) if axis == "g" else axis for axis in axes_of(name))
            dtype = arrays[name].dtype
            return Load(ELEMENT_TYPES[dtype].stored, f"{name}_at({place})", writer.decoded(dtype, "{}"))

        return templates.render(
            f"ops/recurrent/gated/{own.cell.name}.cl",
            walk=f"ops/recurrent/gated/{walk}",
            is_forward=own.is_forward,
            states=own.cell.states,
            messages=own.messages,
            arrays=arrays,
            load=load,
            **values,
        )

    def comment(self, writer: KernelWriter, node: Node, owner: str, rows: str) -> str:
        steps, batch, directions, width, *_ = self.own.sizes(node.inputs)
        shape = f" on {example((steps, batch, directions * width))}" if writer.specialize else ""
        return (
            f"The {self.own.way} pass of the {self.own.cell.name.upper()}'s recurrence{shape}.\n"
            f"One {owner} owns {rows} rows in one direction, through all time steps."
        )


class Load(NamedTuple):
    """One element of an array, in C."""

    type: str  # as it is stored
    element: str
    decoder: str  # takes the stored value in its braces

    @property
    def value(self) -> str:
        return self.decoder.format(self.element)


def axes_of(name: str) -> str:
    return _AXES.get(name, _STATE_AXES)


def _define_accessor(writer: KernelWriter, name: str, view: View) -> None:
    """`name_at(...)` is an element as stored. A stride that may follow the data is an argument."""
    axes = axes_of(name)
    strides = [
        writer.argument(stride, f"{name}_{axis}_stride")
        if axis in axes[: axes.find("b") + 1]
        else writer.constant(stride, f"{name}_{axis}_stride")
        for axis, stride in zip(axes, view.strides)
    ]
    place = f"{name}_idx({', '.join(axes)}){writer.plus_offset(view.offset, name)}"
    writer.define(
        macros.define_strided_accessor(f"{name}_idx", axes, strides),
        f"#define {name}_at({', '.join(axes)}) {name}[{place}]",
    )
