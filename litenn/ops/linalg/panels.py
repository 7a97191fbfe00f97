"""What the kernels of linear algebra share. They cut a matrix into *panels* of up to 16 columns.

A panel's rows lie side by side in memory, and each is one vector. On a GPU the lanes of a work-group share
those rows. A CPU, and any device with a small matrix, gives the whole panel to one work-item.
"""

import math
from typing import cast

from litenn import graph
from litenn.compiler.codegen import Draft, KernelWriter, for_each_item, helpers, templates
from litenn.compiler.codegen.lanes import combining_function
from litenn.core.primitive import Primitive
from litenn.core.tensor import Tensor
from litenn.graph import Kernel, Node, Reducer, Shape, Spec, ceil_div, round_up, size_class
from litenn.ops.shape.views import broadcast_to, with_shape

WIDEST = 16


class OnMatrices(Primitive, Kernel):
    """Its inputs and its list of results all have a first axis of matrices."""

    def record_all(self, *inputs: Node) -> list[Node]:
        if not all(x.size for x in inputs):
            specs = cast(list[Spec], self.infer(*inputs))
            return [graph.constant(0, *spec, inputs[0].device) for spec in specs]
        return graph.apply_all(self, *map(graph.copied_if_constant, inputs))

    def batched(self, *inputs: Node) -> list[Node]:
        results = self.record_all(*(graph.folded(x, 0) for x in inputs))
        return [graph.unfolded(x, 0, inputs[0].shape[0]) for x in results]


class PanelWriter:
    """Frames a template whose `item` is one panel, and defines what `panels.cl` needs."""

    def __init__(self, writer: KernelWriter, size: int, shape: Shape) -> None:
        """The matrices have `size` rows. `shape` is from `in_panels`."""
        _, panels, rows, self._width = shape
        self._writer, traits = writer, writer.traits
        lanes = min(size_class(size), traits.group_size)
        self._lanes = lanes if lanes > WIDEST else 1
        self._depth = width_for(size)
        block = min(self._depth, 4 if self._width > traits.vector_width else 8) if traits.is_cpu else 1
        writer.define(WIDTH=self._width, DEPTH=self._depth, BLOCK=block, LANES=self._lanes)
        writer.define_each(writer.size, size=size, rows=rows, panels=panels)

    def finish(
        self, job: str, template: str, items: int, launches: int | None = None, **values: object
    ) -> Draft:
        writer, lanes = self._writer, self._lanes

        def of_lanes(reducer: Reducer, scalar: str, width: int = 1) -> str:
            return combining_function(writer.traits, reducer, scalar, width)

        text = templates.render(
            f"ops/linalg/{template}.cl",
            width=self._width,
            depth=self._depth,
            lanes=lanes,
            vector=vector_of("float", self._width),
            local_array=writer.local_array,
            of_lanes=of_lanes,
            total=lambda width: helpers.define(templates.render("ops/linalg/total.cl", width=width)),
            **values,
        )
        if lanes == 1:
            return for_each_item(writer, job, items, text, launches)
        text = f"const int item = get_group_id(0), lane = get_local_id(0);\n{text}"
        comment = f"{job}\nThe lanes of a work-group share an item's rows."
        return writer.finish(comment, text, items, lanes)._replace(launches=launches)


def vector_of(scalar: str, width: int) -> str:
    return f"{scalar}{width}" if width > 1 else scalar


def width_for(columns: int) -> int:
    return WIDEST if columns > WIDEST // 2 else size_class(max(columns, 1))


def in_panels(stack: Shape, least_width: int = 1) -> Shape:
    """(matrix, panel, row, column). Zeros fill up the last panel, and the rows to whole blocks."""
    count, rows, columns = stack
    width = width_for(max(columns, least_width))
    return count, ceil_div(columns, width), round_up(rows, width_for(rows)), width


def from_panels(x: Tensor, rows: int, columns: int) -> Tensor:
    count, panels, padded_rows, width = x.shape
    return with_shape(x.swapaxes(1, 2), (count, padded_rows, panels * width))[:, :rows, :columns]


def as_stack(x: Tensor, batch: Shape) -> Tensor:
    """Broadcast to this `batch` of matrices, and with one axis for it."""
    return with_shape(broadcast_to(x, (*batch, *x.shape[-2:])), (math.prod(batch), *x.shape[-2:]))
