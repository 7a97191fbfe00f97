"""How a convolution's images and weights lie in memory, and how they are then multiplied."""

from collections.abc import Sequence
from dataclasses import dataclass

from litenn import graph
from litenn.graph import FUSION_BARRIER, DType, Node, Shape, Span
from litenn.ops.matrix.chunks import laid_out, whole_chunks
from litenn.ops.matrix.contraction import Contract, plain_product
from litenn.ops.shape.slicing import padded


class ChannelsFirst:
    """As the program has them. Images are (N, group, channel, pixels), and weights (group, out, in, taps)."""

    def image(self, x: Node, places: Sequence[Span], sizes: Shape) -> Node:
        """With its pixels at `places` among zeros."""
        return padded(graph.unwidened(x), [*map(Span, x.shape[:3]), *places], (*x.shape[:3], *sizes))

    def weight(self, x: Node, taps: Shape) -> Node:
        """With zeros added up to so many `taps`."""
        return padded(x, [*map(Span, x.shape)], (*x.shape[:3], *taps))

    def order(self, channels: str, places: str) -> str:
        """The letters of some channels and of their pixels or taps, from the outermost in."""
        return channels + places

    def weight_order(self, taps: str) -> str:
        return f"go{self.order('c', taps)}"

    def product(self, op: Contract, a: Node, b: Node) -> Node:
        return op.record(a, b)


@dataclass(frozen=True)
class ChannelsLast(ChannelsFirst):
    """For the tensor cores, in 16 bits. Zeros fill up the channels to whole chunks."""

    dtype: DType

    def image(self, x: Node, places: Sequence[Span], sizes: Shape) -> Node:
        shape = (*x.shape[:2], self._room(x.shape[2]), *sizes)
        order = [0, *range(3, len(shape)), 1, 2]
        return laid_out(x, self.dtype, order, shape, [*map(Span, x.shape[:3]), *places])

    def weight(self, x: Node, taps: Shape) -> Node:
        shape = (x.shape[0], *map(self._room, x.shape[1:3]), *taps)
        letters = "goc" + "jik"[: len(taps)]
        return laid_out(x, self.dtype, [*map(letters.index, self.weight_order(letters[3:]))], shape)

    def order(self, channels: str, places: str) -> str:
        return places + channels

    def _room(self, channels: int) -> int:
        return whole_chunks(channels)


class DepthwiseLast(ChannelsLast):
    """For a filter on each channel, between layers that want channels last. It is element-wise work."""

    def weight_order(self, taps: str) -> str:
        return f"{taps}goc"

    def product(self, op: Contract, a: Node, b: Node) -> Node:
        # Each element is read under many taps, so the operands and the result are computed only once.
        shape, _ = op.infer(a, b)
        a, b = op.aligned(*(graph.viewed(graph.apply(FUSION_BARRIER, x.base), x.view) for x in (a, b)))
        return graph.apply(FUSION_BARRIER, plain_product(a, b, shape))

    def _room(self, channels: int) -> int:
        return channels
