"""How a convolution's images and weights lie in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

from litenn import graph
from litenn.graph import DType, Node, Shape, Span
from litenn.ops.matrix.chunks import laid_out, whole_chunks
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


@dataclass(frozen=True)
class ChannelsLast(ChannelsFirst):
    """For the matrix units, in 16 bits. Zeros fill up the channels to whole chunks."""

    dtype: DType

    def image(self, x: Node, places: Sequence[Span], sizes: Shape) -> Node:
        shape = (*x.shape[:2], whole_chunks(x.shape[2]), *sizes)
        order = [0, *range(3, len(shape)), 1, 2]
        return laid_out(x, self.dtype, order, shape, [*map(Span, x.shape[:3]), *places])

    def weight(self, x: Node, taps: Shape) -> Node:
        shape = (x.shape[0], *map(whole_chunks, x.shape[1:3]), *taps)
        return laid_out(x, self.dtype, [0, 1, *range(3, len(shape)), 2], shape)

    def order(self, channels: str, places: str) -> str:
        return places + channels
