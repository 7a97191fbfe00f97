"""The FFT's kernels. They transform lines that fit into a tile, and whose length has only small factors."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from litenn import graph
from litenn.backend.traits import Traits
from litenn.compiler.codegen import Draft, KernelWriter, for_each_item, helpers, templates
from litenn.graph import FLOAT32, INT32, Kernel, Node, Spec, ceil_div, lifted

RADICES = (8, 4, 2, 3, 5, 7)
_LONGEST_LINE, _SMALLEST_TILE = 2048, 512  # complex numbers

helpers.define_file(Path(__file__).with_name("roots.cl"))


def longest_line(traits: Traits) -> int:
    return _LONGEST_LINE if traits.is_cpu else min(_LONGEST_LINE, traits.local_bytes // 16)


@dataclass(frozen=True)
class TileTransform(Kernel):
    """Any view (outer, inner, terms, parts) gives (outer, inner, bins, parts), as `Fourier` has it.

    If it writes `across`, the axes `inner` and `bins` trade places. Each (outer, inner) is one *line*.
    A `real_side`, "x" or "y", holds twice `length` real samples, two to an element. The other side then has
    up to `length` + 1 elements of their spectrum.
    """

    length: int
    bins: int
    parts: int
    sign: int
    across: bool
    real_side: str = ""
    name = "fft"

    def record(self, x: Node) -> Node:
        return graph.apply(self, x, *graph.apply_all(_Tables(self.length), device=x.device))

    def infer(self, x: Node, *tables: Node) -> Spec:
        outer, inner = x.shape[:2]
        return (outer, *((self.bins, inner) if self.across else (inner, self.bins)), self.parts), FLOAT32

    def flops(self, node: Node) -> int:
        outer, inner = node.inputs[0].shape[:2]
        return 5 * outer * inner * self.length * (self.length - 1).bit_length()

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        x, traits = node.inputs[0], writer.traits
        lines, room = x.shape[0] * x.shape[1], max(1 << (self.length - 1).bit_length(), _SMALLEST_TILE)
        self._declare(writer, node)
        values = {"radices": _radices(self.length), "roots_of": _roots_of, "real_side": self.real_side}
        values |= {"x_parts": x.shape[3], "y_parts": self.parts}
        job = "A fast Fourier transform of each line. A sign of -1 conjugates its terms or its bins.\n"
        if traits.is_cpu:
            lanes = traits.vector_width
            writer.define("#define re(i) tile[i][0]", "#define im(i) tile[i][1]", LANES=lanes)
            helpers.define(templates.render("ops/matrix/transpose.cl", width=lanes))
            text = templates.render("ops/signal/fft_cpu.cl", lanes=lanes, room=room + 1, **values)
            return for_each_item(writer, f"{job}An item is {lanes} lines.", ceil_div(lines, lanes), text)
        room = longest_line(traits)
        # As many lines as fit, unless that leaves compute units idle.
        in_tile = min(room // self.length, ceil_div(lines, 2 * traits.compute_units))
        lanes = lifted(_lanes, self.length, in_tile, traits.group_size)
        writer.define(GROUP_SIZE=traits.group_size)
        writer.define_each(
            writer.size, lines_in_tile=in_tile, lanes=lanes, lines_at_once=traits.group_size // lanes
        )
        text = templates.render(
            "ops/signal/fft_gpu.cl",
            declare_tile=writer.local_array("float2", "tile", room + room // 16 + room // 256),
            reads_across=x.shape[1] > 1 and abs(x.view.strides[1]) < abs(x.view.strides[2]),
            writes_across=self.across,
            **values,
        )
        comment = f"{job}One work-group owns a tile of lines."
        return writer.finish(comment, text, ceil_div(lines, in_tile), traits.group_size)

    def _declare(self, writer: KernelWriter, node: Node) -> None:
        """One build serves many lengths. Only a GPU under `jit` gains from knowing those of a line."""
        (outer, inner, terms, _), (x_outer, x_inner, x_step, x_imaginary), x_offset = node.inputs[0].view
        y_outer, y_inner, y_step, _ = node.view.strides
        writer.declare(node, "x twiddles shares places", "y")
        for side in "xy":
            sign = np.float32(1 if side == self.real_side else self.sign)
            writer.define(**{f"{side.upper()}_SIGN": writer.argument(sign, f"{side}_sign")})
        writer.define_each(
            writer.argument if writer.traits.is_cpu else writer.size,
            length=self.length,
            terms=terms,
            bins=self.bins,
            x_step=x_step,
            x_imaginary=x_imaginary,
            y_step=y_inner if self.across else y_step,
        )
        writer.define_each(
            writer.argument,
            lines=outer * inner,
            inner=inner,
            x_offset=x_offset,
            x_outer=x_outer,
            x_inner=x_inner,
            y_outer=y_outer,
            y_inner=y_step if self.across else y_inner,
        )
        writer.define(
            "#define x_start(line) (X_OFFSET + (line) / INNER * X_OUTER + (line) % INNER * X_INNER)",
            "#define y_start(line) ((line) / INNER * Y_OUTER + (line) % INNER * Y_INNER)",
        )


@dataclass(frozen=True)
class _Tables(Kernel):
    length: int
    name = "fft_tables"

    def infer(self) -> list[Spec]:
        return [
            ((self.length + 1, 2), FLOAT32),
            ((self.length // 2 + 1, 2), FLOAT32),
            ((self.length + 1,), INT32),
        ]

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        writer.declare(node, "", "twiddles shares places")
        writer.define_each(writer.argument, length=self.length)
        text = templates.render("ops/signal/tables.cl", radices=_radices(self.length))
        comment = "The factors of an FFT, and where in its tile it leaves each bin. An item is one of each."
        return for_each_item(writer, comment, self.length + 1, text)


def _radices(length: int) -> tuple[int, ...]:
    """Powers of two get a shorter kernel. All other lengths share one."""
    return RADICES[:3] if length.bit_count() == 1 else RADICES


def _roots_of(radix: int) -> str:
    roots = np.exp(-2j * np.pi * np.arange(radix) / radix)
    return ", ".join(f"{{{root.real:.9f}f, {root.imag:.9f}f}}" for root in roots)


def _lanes(length: int, lines: int, group_size: int) -> int:
    """The work-items that load and store a line: enough for whole requests, and to leave none idle."""
    return min(group_size, 1 << max(min(length, 8) - 1, (group_size - 1) // lines).bit_length())
