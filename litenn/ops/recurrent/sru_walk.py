"""The two kernels of the SRU. `forward.cl` and `backward.cl` are one step; a `walk` takes it through time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from litenn import graph
from litenn.compiler.codegen import Draft, KernelWriter, templates
from litenn.graph import FLOAT32, Kernel, Node, Shape, Spec, ceil_div

_STEPS_AHEAD = 8  # that a GPU's work-item fetches at once
_GPU_GROUP = 64  # small, since a batch has few recurrences to spread over the compute units
_CPU_RUN = 256  # features

# The axes of each array: time, batch, feature, and which of a feature's k inputs or two gates.
_AXES = {
    "u": "tbdk",
    "du": "tbdk",
    **dict.fromkeys(("skip", "h", "before", "dh", "dskip"), "tbd"),
    **dict.fromkeys(("c0", "mask", "last", "dlast", "dc0"), "bd"),
    **dict.fromkeys(("bias", "dbias"), "bgd"),
    "lengths": "b",
}
# The code of each activation, and the factor that its slope puts on a gradient.
_ACTIVATIONS = {
    "tanh": ("{tanh}(next_c)", " * (1.0f - squashed * squashed)"),
    "relu": ("next_c < 0.0f ? 0.0f : next_c", " * (next_c <= 0.0f ? 0.0f : 1.0f)"),
    "identity": ("next_c", ""),
}


@dataclass(frozen=True)
class _Recurrence(Kernel):
    direction: str  # "forward" or "backward"
    name: str
    activation: str
    bidirectional: bool
    input_names: tuple[str, ...]
    result_names: tuple[str, ...]
    result_shapes: tuple[Shape, ...]

    def infer(self, *inputs: Node) -> list[Spec]:
        return [(shape, FLOAT32) for shape in self.result_shapes]

    def batched(self, *inputs: Node) -> list[Node]:
        """The examples become more rows. That is why each row has a bias of its own."""
        size, axes = inputs[0].shape[0], [_AXES[name].index("b") for name in self.result_names]
        shapes = [(*x[:axis], size * x[axis], *x[axis + 1 :]) for x, axis in zip(self.result_shapes, axes)]
        rows = (graph.folded(x, _AXES[name].index("b")) for name, x in zip(self.input_names, inputs))
        results = graph.apply_all(replace(self, result_shapes=tuple(shapes)), *rows)
        return [graph.unfolded(x, axis, size) for x, axis in zip(results, axes)]

    def flops(self, node: Node) -> int:
        steps, rows, width, _ = node.inputs[0].shape
        return steps * rows * width * (16 if self.direction == "forward" else 32)

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        steps, rows, width, _ = node.inputs[0].shape
        is_cpu, directions = writer.traits.is_cpu, 1 + self.bidirectional
        features = width // directions
        runs = ceil_div(features, _CPU_RUN)
        step_count = writer.argument(steps, "steps")
        self._declare_arrays(writer, node)
        sizes = {"WIDTH": width, "FEATURES": features, "DIRECTIONS": directions}
        writer.define(**sizes, AHEAD=_STEPS_AHEAD, RUN=_CPU_RUN, RUNS=runs)
        writer.define(f"#define time_of(step) (descends ? {step_count} - 1 - (step) : (step))")

        activation, slope = _ACTIVATIONS[self.activation]
        body = templates.render(
            f"ops/recurrent/sru_{self.direction}.cl",
            walk=f"ops/recurrent/sru_walk_{'cpu' if is_cpu else 'gpu'}.cl",
            **self._variables(),
            results=self.result_names,
            steps=step_count,
            rows=writer.argument(rows, "rows"),
            is_ragged=not writer.specialize or steps % _STEPS_AHEAD != 0,
            descends=self._descends("first" if is_cpu else "d"),
            length="lengths_at(b)" if "lengths" in self.input_names else step_count,
            exp="vector_exp" if is_cpu else "exp",
            activation=activation.format(tanh="vector_bounded_tanh" if is_cpu else "bounded_tanh"),
            slope=slope,
        )
        shape = f" on {graph.example((steps, rows, width))}" if writer.specialize else ""
        owned = f"up to {_CPU_RUN} features" if is_cpu else "one feature"
        comment = (
            f"The {self.direction} pass of an SRU's recurrence{shape}.\n"
            f"One work-item owns {owned} of one sequence, through all time steps."
        )
        if is_cpu:
            return writer.finish(comment, body, rows * directions * runs, 1)
        group_size = min(_GPU_GROUP, writer.traits.group_size)
        return writer.finish(comment, body, ceil_div(rows * width, group_size), group_size)

    def _declare_arrays(self, writer: KernelWriter, node: Node) -> None:
        for name, operand in zip(self.input_names, node.inputs):
            writer.accessor(operand, name, _AXES[name])
        for name, result in zip(self.result_names, writer.results):
            writer.accessor(result, name, _AXES[name], is_output=True)

    def _descends(self, feature: str) -> str:
        """Whether the walk goes from the last step to the first."""
        if self.direction == "forward":
            return f"{feature} >= FEATURES" if self.bidirectional else "false"
        return f"{feature} < FEATURES" if self.bidirectional else "true"

    def _variables(self) -> dict[str, dict[str, str]]:
        """The code for what stays `fixed` for a feature, what each step `loads`, and what is `carried` on."""

        def read(name: str, otherwise: str = "0.0f") -> str:
            return f"{name}_at({', '.join(_AXES[name])})" if name in self.input_names else otherwise

        fixed = {"forget_bias": "bias_at(b, 0, d)", "reset_bias": "bias_at(b, 1, d)"}
        if "mask" in self.input_names:
            fixed["kept"] = read("mask")
        loads = {
            "candidate": "u_at(t, b, d, 0)",
            "forget_input": "u_at(t, b, d, 1)",
            "reset_input": "u_at(t, b, d, 2)",
            "skipped": read("skip", "u_at(t, b, d, 3)"),
        }
        if self.direction == "forward":
            return {"fixed": fixed, "loads": loads, "carried": {"c": read("c0")}}
        return {
            "fixed": fixed,
            "loads": loads | {"c": read("before"), "dout": read("dh")},
            "carried": {"dc": read("dlast"), "dforget_bias": "0.0f", "dreset_bias": "0.0f"},
        }


def launch(
    direction: str,
    inputs: Mapping[str, Node],
    results: Mapping[str, Shape],
    activation: str,
    bidirectional: bool,
) -> dict[str, Node]:
    """The nodes of one pass's results. Arrays go by their names in the kernel, and `u` comes first."""
    shapes, bias = tuple(results.values()), inputs["bias"]
    inputs = {**inputs, "bias": graph.broadcast(bias, (inputs["u"].shape[1], *bias.shape))}
    op = _Recurrence(
        direction, f"sru_{direction}", activation, bidirectional, tuple(inputs), tuple(results), shapes
    )
    return dict(zip(results, graph.apply_all(op, *inputs.values())))
