"""Writes the loops of a group of fused ops."""

from collections.abc import Callable, Sequence

from litenn.compiler.codegen import jobs, naming
from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.cpu_loops import CpuElements, CpuRows, CpuStrips, suits_strips, transposing_pack
from litenn.compiler.codegen.drafts import Draft
from litenn.compiler.codegen.expressions import Variable, code
from litenn.compiler.codegen.gpu_loops import GpuElements, GpuRows
from litenn.compiler.codegen.loops import Loops, RowLoops
from litenn.compiler.codegen.statements import Declare, Statement, Verbatim
from litenn.compiler.codegen.terms import write_terms
from litenn.compiler.codegen.writer import KernelWriter
from litenn.compiler.passes.fuse import Group
from litenn.compiler.target import cpu_pack, lanes_for
from litenn.graph import (
    NARROW_TYPES,
    Check,
    Layout,
    Node,
    Reduce,
    example,
    literal,
    row_count,
)

_GROUP_ID = code("get_group_id(0)", type=None)


def write_group(group: Group, new_writer: Callable[[], KernelWriter], is_job: bool) -> Draft:
    """As a kernel or, with `is_job`, as a function that a kernel calls."""
    number = Variable("group")
    packs = _packs(group, new_writer())
    attempts = (_fewest_loops(group, new_writer, number, pack) for pack in packs)
    loops = next(each for each in attempts if len(packs) == 1 or _suits_packs(each, group))
    writer, size = loops.body.writer, loops.body.writer.traits.group_size
    arrays = [writer.local_array(each, f"local_{each}s", size) for each in sorted(loops.local_types)]
    body: list[Statement] = [Verbatim([], each) for each in arrays]
    body += [Declare([jobs.GROUP_IN_JOB if is_job else _GROUP_ID], number), *loops.body.finished()]
    return writer.finish(_summary(group, loops), body, loops.groups, size)


def _summary(group: Group, loops: Loops) -> str:
    writer = loops.body.writer
    kept = [x for x in group.members if x in writer.storage.in_memory]
    written = [each for x in kept for each in (x.op.targets(x) if isinstance(x.op, Check) else [x])]
    results = ", ".join(dict.fromkeys(writer.output(node).label for node in written))
    count = example(row_count(group.layout or ()))
    rows = f"{count} row{'s' * (count > 1)} of {example(group.size) // count}"
    sizes = rows if group.layout else f"the shape {naming.shape_of(group)}"
    work = f"Writes {results}" if results else "Checks values"
    work += f", over {sizes}" * writer.specialize
    return naming.wrapped(f"{work}. {loops.ownership}")


def _packs(group: Group, writer: KernelWriter) -> list[int]:
    """The sizes of pack to try. They pay if its elements share a loop, and on a GPU with 16-bit arrays."""
    arrays = [x for x in (*group.reads, *group.members) if x in writer.storage.in_memory]
    if group.looping:
        inner = group.looping.neighbours(next(iter(group.members)))
        if writer.traits.is_cpu:
            return [cpu_pack(inner)]
    elif writer.traits.is_cpu or not any(x.dtype in NARROW_TYPES for x in arrays):
        return [1]
    else:
        inner = group.layout[-1][0] if group.layout else group.size
    packs = (8, 4, 2) if group.looping else (pack for pack in (8, 4, 2) if pack < inner)
    most = writer.traits.family.spare_registers // 4  # as each array has its own packs
    return [pack for pack in packs if inner % pack == 0 and pack <= most] + [1]


def _suits_packs(loops: Loops, group: Group) -> bool:
    """A request takes up to 16 bytes. With two for each pack, a large array would be read with gaps."""
    large = [x for x in loops.body.packed if 2 * x.size > group.size]
    return not loops.body.hinders_packs and all(loops.pack.size * x.dtype.itemsize <= 16 for x in large)


def _fewest_loops(group: Group, new_writer: Callable[[], KernelWriter], number: Variable, pack: int) -> Loops:
    """Start with as few loops as possible, and split one wherever that saves a view a division."""
    *outer, (inner_size, is_reduced) = group.layout or ((group.size, False),)
    layout = fewest = (*outer, (inner_size // pack, is_reduced))
    while True:
        loops = _write_loops(group, fewest, layout, new_writer(), number, pack)
        refined: list[tuple[int, bool]] = []
        for axis, (size, is_reduced) in zip(loops.axes, layout):
            inner = loops.body.cuts.get(axis)
            refined += [(size // inner, is_reduced), (inner, is_reduced)] if inner else [(size, is_reduced)]
        if len(refined) == len(layout):
            break
        layout = tuple(refined)
    if not isinstance(loops, CpuElements) or (crossed := loops.crossed_axis()) is None:
        return loops
    *outer, (last, _) = layout
    pack = transposing_pack(last)
    return _write_loops(group, fewest, (*outer, (last // pack, False)), new_writer(), number, pack, crossed)


def _write_loops(
    group: Group,
    fewest: Layout,
    layout: Layout,
    writer: KernelWriter,
    number: Variable,
    pack: int,
    crossed: int | None = None,
) -> Loops:
    body, traits = Body(writer, group.members), writer.traits
    body.axis_names = naming.axis_names(group, layout)
    if group.layout is None:
        loops = (
            CpuElements(body, layout, number, pack, crossed)
            if traits.is_cpu
            else GpuElements(body, layout, number, pack)
        )
        _write_elements(group, loops)
        return loops

    phases = group.phases
    if traits.is_cpu:
        rows: RowLoops = (CpuStrips if suits_strips(layout, traits) else CpuRows)(body, layout, number)
    else:
        passes = sum(not all(_is_row_step(node, group) for node in phase) for phase in phases)
        rows = GpuRows(body, layout, number, pack, lanes_for(fewest, traits.group_size, pack), passes)
    with rows.whole_kernel():
        for phase in phases:
            if steps := [node for node in phase if _is_row_step(node, group)]:
                rows.row_values(steps)
                _store_rows(steps, rows)
            _write_pass([node for node in phase if not _is_row_step(node, group)], rows)
    return rows


def _write_elements(group: Group, loops: CpuElements | GpuElements) -> None:
    body, first = loops.body, next(iter(group.members))
    with loops.each_pack():
        total = write_terms(first, group.looping, loops) if group.looping else None
        with body.each_in(loops.pack):
            if total is not None:
                body.hold(first, body.rounded(first, total))
            body.compute_and_store(list(group.members), loops.element_index)


def _is_row_step(node: Node, group: Group) -> bool:
    return node.size != group.size and not isinstance(node.op, Reduce)


def _write_pass(nodes: Sequence[Node], loops: RowLoops) -> None:
    body = loops.body
    reducers = {node: node.op.reducer for node in nodes if isinstance(node.op, Reduce)}
    stored = [node for node in nodes if node not in reducers and node in body.writer.storage.in_memory]
    if not reducers and not stored:
        return
    variables = {node: body.variable_for(node) for node in reducers}
    totals = {
        x: loops.row_total(variables[x], literal(x.dtype.type(each.identity))) for x, each in reducers.items()
    }
    with loops.each_element():
        for node, reducer in reducers.items():
            term = body.value(node.inputs[0], loops.element_index, reader=node)
            body.combine(totals[node], reducer, term, variables[node].type)
        body.compute_and_store(stored, loops.element_index)
    for node, reducer in reducers.items():
        loops.combine_lanes(totals[node], variables[node].type, reducer)
        body.hold(node, totals[node])
    _store_rows(list(reducers), loops)


def _store_rows(nodes: Sequence[Node], loops: RowLoops) -> None:
    stored = [node for node in nodes if node in loops.body.writer.storage.in_memory]
    if stored:
        with loops.each_row(), loops.row_owner():
            loops.body.compute_and_store(stored, loops.row_index)
