"""Two kernels, each the other's gradient: one makes four rotated copies of each map, and one adds them up."""

from dataclasses import dataclass, replace

from litenn import graph
from litenn.backend import macros
from litenn.compiler.codegen import Draft, KernelWriter, templates
from litenn.compiler.codegen.local_memory import usable_bytes
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor
from litenn.graph import ELEMENT_TYPES, Kernel, Node, Shape, Spec, ceil_div, contiguous_view

_LARGEST_TILE = 32
_CPU_RUN = 4096  # elements


@dataclass(frozen=True)
class Copies(Primitive, Kernel):
    """Between `maps` of this shape (rows, channels, side, side) and their `copies`, in either direction.

    A slice lays the copies along the batch. A roll lays them along the channels, rotates them the other way,
    and moves each by a quarter of the batch.
    """

    op_name: str
    maps: Shape
    rolls: bool
    spreads: bool  # from the maps to the copies

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.op_name if self.spreads else f"{self.op_name}_grad"

    def infer(self, x: Node) -> Spec:
        factors = (1, 4) if self.rolls else (4, 1)
        sizes = [size * factor if self.spreads else size for size, factor in zip(self.maps, factors)]
        return (*sizes, *x.shape[2:]), x.dtype

    def record(self, x: Node) -> Node:
        return graph.apply(self, x if x.view.is_contiguous else graph.copied(x))

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> list[Tensor]:
        return [Copies(self.op_name, self.maps, self.rolls, not self.spreads)(grad)]

    def batched(self, x: Node) -> Node:
        """Channels never meet, so the examples become more of them."""
        size, (rows, channels, *plane) = x.shape[0], self.maps
        shape, _ = self.infer(graph.first_example(x))
        maps = graph.folded(graph.reshaped(x, (size, rows * (1 if self.spreads else 4), channels, *plane)), 1)
        result = replace(self, maps=(rows, size * channels, *plane)).record(maps)
        result = graph.reshaped(result, (rows * (4 if self.spreads else 1), size * channels, *plane))
        return graph.reshaped(graph.unfolded(result, 1, size), (size, *shape))

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        rows, channels, side, _ = self.maps
        traits, row_count = writer.traits, str(writer.argument(rows, "rows"))
        self._declare_arrays(writer, node, row_count)
        if traits.is_cpu:
            run = ceil_div(_CPU_RUN, side * side)
            sizes = {"RUN": run, "RUNS": ceil_div(channels, run)}
            groups, parts = rows * sizes["RUNS"], 1
            owner = f"One work-item owns up to {run} maps of one row."
        else:
            room = usable_bytes(traits) // 16  # elements for each copy; a tile's rows may have one to spare
            tile = min(side, _LARGEST_TILE if traits.group_size >= 64 else 4)
            tile = tile if tile * (tile | 1) <= room else _LARGEST_TILE // 2
            maps = max(min(4 * traits.group_size // tile**2, room // (tile * (tile | 1))), 1)
            sizes = {"TILE": tile, "TILES": ceil_div(side, tile), "MAPS": maps}
            groups = ceil_div(rows * channels, maps) * sizes["TILES"] ** 2
            parts = ceil_div(maps * tile**2, traits.group_size)
            owner = f"One work-group owns a tile of {tile} × {tile} in {maps} map{'s' * (maps > 1)}."
        writer.define(**sizes, CHANNELS=channels, SIDE=side)
        body = templates.render(
            f"ops/fused/rotated_copies_{'cpu' if traits.is_cpu else 'gpu'}.cl",
            spreads=self.spreads,
            turns=[-copy if self.rolls else copy for copy in range(4)],
            rotated=_rotated,
            type=ELEMENT_TYPES[node.dtype].stored,
            rows=row_count,
            parts=parts,
            group_size=traits.group_size,
        )
        what = "Makes" if self.spreads else "Adds up"
        shape = f" of {graph.example(self.maps)}" * writer.specialize
        comment = f"{what} four rotated copies of each map{shape}.\n{owner}"
        return writer.finish(comment, body, groups, traits.group_size)

    def _declare_arrays(self, writer: KernelWriter, node: Node, rows: str) -> None:
        source = node.inputs[0]
        read, written = ("maps", "copies") if self.spreads else ("copies", "maps")
        offset = f"{writer.size(source.view.offset, 'offset')} + " if source.view.offset else ""
        starts = {read: f"{writer.input(source, read)}[{offset}", written: f"{writer.output(node, written)}["}
        writer.define(macros.define_strided_accessor("maps_idx", "ncyx", contiguous_view(self.maps).strides))
        writer.define(f"#define maps_at(n, c, y, x) {starts['maps']}maps_idx(n, c, y, x)]")
        if self.rolls:
            moved = f"(n) - (copy) * ({rows} / 4)"
            writer.define(f"#define row_of(copy, n) (4 * ({moved} + ({moved} < 0 ? {rows} : 0)) + (copy))")
        else:
            writer.define(f"#define row_of(copy, n) ((copy) * {rows} + (n))")
        writer.define(
            f"#define copies_at(copy, n, c, y, x) {starts['copies']}maps_idx(row_of(copy, n), c, y, x)]"
        )


def _rotated(turns: int, side: str, y: str = "y", x: str = "x") -> tuple[str, str]:
    """Where the element (y, x) of a square was before `rot90`."""
    up, back = f"{side} - 1 - {y}", f"{side} - 1 - {x}"
    return [(y, x), (x, up), (up, back), (back, y)][turns % 4]
