"""Copies a graph for the later passes. Composite ops get their splits, tiles and layouts on the way."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from litenn import graph
from litenn.compiler.passes.activations import Rounding
from litenn.compiler.target import Target
from litenn.graph import (
    ARGUMENT,
    BFLOAT16,
    CONSTANT,
    COPY,
    FUSION_BARRIER,
    STORED,
    Composite,
    Convert,
    DType,
    Formula,
    Inline,
    Kernel,
    Node,
    Op,
    Pick,
    Reduce,
    Shape,
    Span,
    View,
)

_WORTH_FOLLOWING = 1 << 14  # elements. Fewer stay in a cache, and a result may need a launch to turn it back
_DEEPEST_PADDED = 4  # ops on broadcasts that are computed again in longer rows
_COPIES = (COPY, FUSION_BARRIER)  # which are there to put elements into another order


class Lowering:
    """In the copy, equal computations are one node. A recorded node's `lowered` one has its values.

    An activation's is bfloat16, which rounds it only if it comes to be stored. A lowered node
    may also be *reordered*: a view of a base whose axes lie in another order, such as with channels last.
    Or it may be *padded*: a slice of a base with longer rows, which a GPU can move in whole packs.
    """

    def __init__(
        self, target: Target, inputs: Iterable[Node], numbers: Collection[Node], rounding: Rounding
    ) -> None:
        self._target, self._numbers, self._rounding = target, numbers, rounding
        self._distinct: dict[object, Node] = {}
        self._results: dict[Node, list[Node]] = {}  # of the composite ops
        self._reordered: set[Node] = set()  # bases whose order stems from a composite op, and prevails
        self._from_broadcasts: set[Node] = set()
        self._widths: dict[Node, int] = {}  # of the padded bases' rows, without the padding
        self.lowered: dict[Node, Node] = {}
        for node in inputs:
            self.lowered[node] = self._new(node, STORED, (), node.shape, node.dtype)

    def copy(self, roots: Iterable[Node]) -> None:
        for node in graph.uncomputed(roots, self.lowered):
            if isinstance(node.op, Pick) and node.inputs[0] in self._results:
                self.lowered[node] = self._results[node.inputs[0]][node.op.position]
                graph.pass_on_role(node, node, self.lowered[node])
            elif isinstance(node.op, View):
                self.lowered[node] = self._view(node, self.lowered[node.base])
            else:
                with graph.in_scope(node.scope):
                    self._copy_op(node)

    def replace(self, new: Mapping[Node, Node]) -> None:
        """Give recorded nodes the lowered ones of others that have their values."""
        self.copy(new.values())
        self.lowered |= {old: self.lowered[node] for old, node in new.items()}

    def as_recorded(self, node: Node) -> Node:
        """Its lowered node, but with the type and the strides that it was recorded with."""
        base = self.lowered[node.base]
        if base.dtype == node.dtype and graph.is_packed(base):
            return self.lowered[node]
        plain = Node(COPY, (base,), base.shape, node.dtype, node.device)
        plain.scope = node.scope
        graph.pass_on_role(node, node, plain)
        return self._adopted(graph.viewed(plain, node.view))

    def _copy_op(self, node: Node) -> None:
        op, shape = node.op, node.shape
        inputs = tuple(
            self.as_recorded(x) if isinstance(op, Kernel) else self.lowered[x] for x in node.inputs
        )
        order = self._order_of(inputs) if isinstance(op, Op) and op not in _COPIES else None
        if order and isinstance(op, Op) and (reordered := op.reordered(order)):
            op, inputs = reordered, tuple(self._adopted(graph.permuted(x, order)) for x in inputs)
            shape = shape and tuple(shape[axis] for axis in order)
        else:
            order = None
        # What reaches the program is never padded, as it would have to be copied back.
        length = 0 if node in self._rounding.exact else self._padded_length(op, inputs)
        if length and isinstance(op, Composite):
            whole = self._padded(inputs[0], length)
            inputs = (self._adopted(graph.masked(whole, inputs[0].shape[-1], op.neutral(whole) or 0)),)
        elif length:
            inputs = tuple(self._padded(x, length) for x in inputs)
        for old, new in zip(node.inputs, inputs):
            graph.pass_on_role(node, old, new)

        dtype = BFLOAT16 if node in self._rounding.narrow else node.dtype
        if isinstance(op, Composite):
            op = op.unrounded() if node in self._rounding.exact_products else op
            padding = op.in_padded_rows(self._target, *inputs) if node in self._rounding.narrow else None
            results = self._decomposed(node, padding or op, inputs, dtype)
            if length or padding:
                results = [self._sliced(node, results[0], shape)]
        elif length:
            results = [self._sliced(node, self._merged(node, op, inputs, inputs[0].shape, dtype), shape)]
        else:
            results = [self._merged(node, op, inputs, shape, dtype)]
        if order:
            results = [self._adopted(graph.permuted(each, graph.inverse_order(order))) for each in results]
        if not order or any(each.base in self._reordered for each in inputs):
            self._reordered.update(each.base for each in results if not each.view.is_contiguous)
        if isinstance(op, Inline) and op.is_elementwise and not any(map(self._is_whole, inputs)):
            self._from_broadcasts.add(results[0].base)
        if isinstance(op, Composite) and isinstance(op.infer(*inputs), list):
            self._results[node] = results
        else:
            self.lowered[node] = results[0]

    def _order_of(self, inputs: Sequence[Node]) -> list[int] | None:
        """How a reordered input lies, if possible a whole one. The result had best lie the same way."""
        views = [each.view for each in inputs if each.base in self._reordered]
        order = min(views, key=lambda view: view.repeats).order if views else self._transposed_alike(inputs)
        return order if order != sorted(order) else None

    def _transposed_alike(self, inputs: Sequence[Node]) -> list[int]:
        """How all the whole inputs lie, if they are transposes with another last axis."""
        whole = [each for each in inputs if self._is_whole(each)]
        if not whole or any(
            type(x.op) is not View or x.op.merged().strides[-1:] in ((), (1,)) for x in whole
        ):
            return []
        if whole[0].size < _WORTH_FOLLOWING:
            return []
        order = whole[0].view.order
        are_alike = all(x.view.order == order and x.view.permuted(order).is_contiguous for x in whole)
        return order if are_alike else []

    def _is_whole(self, x: Node) -> bool:
        """Whether it has an order of its own, unlike a broadcast and what follows from those alone."""
        is_broadcast = type(x.op) is View and x.op.repeats
        return not (is_broadcast or x.op is CONSTANT or x.base in self._from_broadcasts)

    def _padded_length(self, op: object, inputs: Sequence[Node]) -> int:
        """Of a padded input's whole rows, if `op` can take those. Or else 0."""
        for x in inputs if self._widths else ():
            if whole := self._with_padding(x):
                is_reduction = isinstance(op, Composite) and op.neutral(x) is not None
                return whole.shape[-1] if is_reduction or _takes_any_padding(op) else 0
        return 0

    def _with_padding(self, x: Node) -> Node | None:
        width = self._widths.get(x.base)
        return graph.with_padding(x, len(x.shape) - 1, width) if width and x.shape else None

    def _padded(self, x: Node, length: int, depth: int = _DEEPEST_PADDED) -> Node:
        """`x` in rows of this `length`. Ops on broadcasts are computed in those, so that they fuse."""
        shape, view = (*x.shape[:-1], length), x.view
        if x.op is CONSTANT:
            return self._adopted(graph.like(x, CONSTANT, (), shape))
        if view.strides[-1] == 0 or (self._with_padding(x) and x.base.shape[-1] == length):
            return self._adopted(graph.viewed(x, view._replace(shape=shape)))
        if depth and x in self._from_broadcasts and _takes_any_padding(x.op):
            inputs = [self._padded(each, length, depth - 1) for each in x.inputs]
            return self._adopted(graph.like(x, x.op, inputs, shape))
        return self._adopted(graph.lengthened(x, length))

    def _sliced(self, node: Node, result: Node, shape: Shape) -> Node:
        """`result` without its padding. A product needs zeros there, and all readers share that one array."""
        spans = [*map(Span, shape)]
        result = self._adopted(graph.sliced(result, spans))
        if not graph.is_packed(result):
            self._widths[result.base] = shape[-1]
            if node in self._rounding.factors and (whole := self._with_padding(result)):
                result = graph.masked(whole, shape[-1])
                graph.pass_on_role(node, node, result)
                result = self._adopted(graph.sliced(result, spans))
                self._widths[result.base] = shape[-1]
        return result

    def _decomposed(self, node: Node, op: Composite, inputs: tuple[Node, ...], dtype: DType) -> list[Node]:
        if not op.takes_16_bits:
            inputs = tuple(graph.converted(each, graph.widened_type(each.dtype)) for each in inputs)
        found = op.lower(self._target, *inputs)
        results = found if isinstance(found, list) else [found]
        results = [graph.copied(each) if each.base in self.lowered else each for each in results]
        results = results if op.chooses_layout else [*map(graph.packed, results)]
        if results[0].dtype != dtype and not isinstance(found, list):
            results = [_stored_as(dtype, results[0])]
        if node.role:
            node.scope.roles[results[0].base.serial] = node.role
            for step in graph.uncomputed(results, self.lowered):
                if isinstance(step.op, Kernel | Reduce):
                    node.scope.roles.setdefault(step.serial, f"partial_{node.role.removeprefix('partial_')}")
        self.copy(results)
        return [self.lowered[each] for each in results]

    def _view(self, node: Node, whole: Node) -> Node:
        """The lowered node of a view, given that of its base."""
        view = node.view if graph.is_packed(whole) else node.view.through(whole.view)
        if view is None:
            view, whole = node.view, self._adopted(graph.packed(whole))
        graph.pass_on_role(node, node.base, whole)
        return self._merged(node, view, (whole.base,), node.shape, whole.dtype)

    def _adopted(self, node: Node) -> Node:
        """The lowered node of one that was made from lowered nodes."""
        self.copy([node])
        return self.lowered[node]

    def _merged(self, node: Node, op: object, inputs: tuple[Node, ...], shape: Shape, dtype: DType) -> Node:
        op = ARGUMENT if node in self._numbers else op
        value, repeats = graph.value_key(node.value), node.scope.repeats
        key = node if op is ARGUMENT else (type(op), op, inputs, shape, dtype, value, repeats)
        if key not in self._distinct:
            self._distinct[key] = self._new(node, op, inputs, shape, dtype)
        return self._distinct[key]

    def _new(self, node: Node, op: object, inputs: tuple[Node, ...], shape: Shape, dtype: DType) -> Node:
        copy = Node(op, inputs, shape, dtype, node.device)  # type: ignore[arg-type]
        copy.value, copy.scope = node.value, node.scope
        graph.pass_on_role(node, node, copy)
        self.lowered[copy] = copy
        return copy


def _takes_any_padding(op: object) -> bool:
    """An alarm must not go off for padding."""
    return isinstance(op, Formula | Convert) and not op.alarms and op not in _COPIES


def _stored_as(dtype: DType, result: Node) -> Node:
    """Most ops can write their result in any float type. The others get a copy after them."""
    base = result.base
    is_free = base.op.has_epilogue if isinstance(base.op, Kernel) else isinstance(base.op, Composite | Inline)
    op, inputs = (base.op, base.inputs) if is_free else (COPY, (base,))
    return graph.viewed(Node(op, inputs, base.shape, dtype, base.device), result.view)
