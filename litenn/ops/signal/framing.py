"""Cuts signals into frames, and adds frames up again. A plain `Fold` would have a term for each tap."""

from dataclasses import dataclass

from litenn import graph
from litenn.compiler.codegen import Draft, KernelWriter, for_each_item, templates
from litenn.compiler.target import Target
from litenn.core.tensor import Tensor
from litenn.graph import FUSION_BARRIER, Kernel, Node, Spec, ceil_div
from litenn.ops.conv.windows import Fold, Slide, Windows, slides_for
from litenn.ops.shape.views import swapaxes

_CPU_RUN = 1024  # samples


class Frames(Windows):
    """Along one axis, with no padding or dilation."""

    def record(self, x: Node) -> Node:
        """Each sample is read by several frames, so it is computed first."""
        return super().record(graph.apply(FUSION_BARRIER, x))

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [OverlapAdd(tuple(self.slides))(grad)]


class OverlapAdd(Fold):
    takes_16_bits = False

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [Frames(self.slides)(grad)]

    def lower(self, target: Target, x: Node) -> Node:
        *others, taps, count = range(len(x.shape))
        return graph.apply(_OverlapAdd(*self.slides), graph.packed(graph.permuted(x, [*others, count, taps])))


@dataclass(frozen=True)
class _OverlapAdd(Kernel):
    slide: Slide
    name = "overlap_add"

    def infer(self, frames: Node) -> Spec:
        return (*frames.shape[:-2], self.slide.size), frames.dtype

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        slide, run = self.slide, _CPU_RUN if writer.traits.is_cpu else 1
        runs = ceil_div(slide.size, run)
        writer.declare(node, "frames", "signal")
        writer.define(RUN=run)
        writer.define_each(
            writer.argument,
            size=slide.size,
            taps=slide.taps,
            hop=slide.stride,
            frame_count=slide.windows,
            runs=runs,
        )
        comment = "Adds up frames where they overlap. An item is a run of samples."
        text = templates.render("ops/signal/overlap_add.cl")
        return for_each_item(writer, comment, node.size // slide.size * runs, text)


def frames_of(op: str, x: Tensor, size: int, hop: int) -> Tensor:
    """(..., samples) → (..., frames, size), as a view."""
    return swapaxes(Frames(slides_for(op, x.shape[-1:], size, hop, 1, "valid"))(x), -1, -2)


def overlap_add(frames: Tensor, hop: int) -> Tensor:
    """(..., frames, size) → (..., samples)."""
    count, size = frames.shape[-2:]
    return OverlapAdd((Slide((count - 1) * hop + size, size, hop, 1, 0, count),))(swapaxes(frames, -1, -2))
