"""How a convolution's images and weights lie in memory for the matrix engine."""

from collections.abc import Sequence
from dataclasses import dataclass

from litenn.compiler import graph
from litenn.compiler.graph import DType, Node, Shape
from litenn.ops.matrix.chunks import laid_out, whole_chunks
from litenn.ops.shape.slicing import padded


class ChannelsFirst:
    """As the program has them. Images are (N, group, channel, pixels), and weights (group, out, in, taps)."""

    def image(self, x: Node, places: Sequence[range], sizes: Shape) -> Node:
        """With its pixels at `places` among zeros."""
        return padded(graph.unwidened(x), [*map(range, x.shape[:3]), *places], (*x.shape[:3], *sizes))

    def weight(self, x: Node, taps: Shape) -> Node:
        """With zeros added up to so many `taps`."""
        return padded(x, [*map(range, x.shape)], (*x.shape[:3], *taps))

    def order(self, channel: str, others: str) -> str:
        """The letters of some channels and of the pixels or taps that go with them, from the outermost in."""
        return channel + others


@dataclass(frozen=True)
class ChannelsLast(ChannelsFirst):
    """For the tensor cores, in 16 bits. Zeros fill up the channels to whole chunks."""

    dtype: DType

    def image(self, x: Node, places: Sequence[range], sizes: Shape) -> Node:
        images, groups, channels = x.shape[:3]
        order, shape = [0, *range(3, len(x.shape)), 1, 2], (images, groups, whole_chunks(channels), *sizes)
        return laid_out(graph.unwidened(x), self.dtype, order, shape, [*map(range, x.shape[:3]), *places])

    def weight(self, x: Node, taps: Shape) -> Node:
        order, shape = (
            [0, 1, *range(3, len(x.shape)), 2],
            (x.shape[0], *map(whole_chunks, x.shape[1:3]), *taps),
        )
        return laid_out(graph.unwidened(x), self.dtype, order, shape)

    def order(self, channel: str, others: str) -> str:
        return others + channel
