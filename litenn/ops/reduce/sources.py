"""Finds the matrix product in whose stores a reduction's first step can be done."""

import heapq

from litenn import graph
from litenn.graph import Inline, Kernel, Layout, Leaf, Node, Shape, View

_MOST_VISITED = 192  # nodes. One kernel takes no more, and a search without end makes many sums quadratic


def tiles_of_source(x: Node, layout: Layout) -> Shape | None:
    """(tiles, rows of a tile, columns), if such a product is the last thing that `x` has to wait for."""
    if [is_reduced for _, is_reduced in layout] not in ([True, False], [False, True, False]):
        return None
    waiting, is_aligned = [(-x.serial, x)], {x: True}
    while waiting and len(is_aligned) <= _MOST_VISITED:
        _, node = heapq.heappop(waiting)
        if not isinstance(op := node.op, Inline | View | Leaf):
            tiles = op.summed_layout if isinstance(op, Kernel) and is_aligned[node] else None
            fits = tiles and tiles[-1] == layout[-1] and layout[-2][0] % tiles[1][0] == 0
            return tuple(size for size, _ in tiles) if tiles and fits else None
        keeps_places = op.is_elementwise if isinstance(op, Inline) else graph.is_packed(node)
        for each in node.inputs:
            if each not in is_aligned:
                heapq.heappush(waiting, (-each.serial, each))
            is_aligned[each] = is_aligned.get(each, True) and is_aligned[node] and keeps_places
    return None
