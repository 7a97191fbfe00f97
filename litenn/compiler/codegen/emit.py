"""Writes the kernel for a bundle of fused groups."""

import itertools
import textwrap
from collections.abc import Sequence

from litenn.compiler.codegen import naming
from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.cpu_loops import CpuElements, CpuRows, CpuStrips
from litenn.compiler.codegen.gpu_loops import GpuElements, GpuRows, lanes_for
from litenn.compiler.codegen.loops import Loops, RowLoops
from litenn.compiler.codegen.writer import Call, KernelWriter
from litenn.compiler.graph import FLOAT32, Node, Reduce
from litenn.compiler.passes.fuse import Group, Layout


def emit(bundle: Sequence[Group], writer: KernelWriter) -> Call:
    first = bundle[0]
    if first.kernel is not None:
        call = first.kernel.write(writer, next(iter(first.members)))
        return _named_after_fused_ops(call, first) if first.kernel.fuses_stores else call

    parts = [_write_group(group, writer) for group in bundle]
    group_size = writer.traits.group_size
    shared_types = sorted({c_type for part in parts for c_type in part.shared_types})
    lines = [f"__local {c_type} shared_{c_type}s[{group_size}];" for c_type in shared_types]
    summaries = [_summary(group, part, writer) for group, part in zip(bundle, parts)]
    if len(parts) == 1:
        comment = summaries[0]
        lines += ["const int group = get_group_id(0);", str(parts[0].body)]
    else:
        comment = naming.wrapped(
            f"{naming.in_words(bundle)}, as {len(parts)} independent jobs in one launch. "
            "Each job owns a range of work-groups."
        )
        lines += _dispatch(parts, summaries, writer)
    name = f"fused_{naming.identifier(bundle)}"
    return writer.finish(name, comment, "\n".join(lines), sum(part.groups for part in parts), group_size)


def _dispatch(parts: Sequence[Loops], summaries: Sequence[str], writer: KernelWriter) -> list[str]:
    """PoCL 7 crashes if each condition calls `get_group_id`, and can if the last job has a condition."""
    limits = [
        writer.size(end, f"end{position}")
        for position, end in enumerate(itertools.accumulate(part.groups for part in parts[:-1]))
    ]
    conditions = [f"if (group_in_launch < {limit}) " for limit in limits]
    offsets = [f" - {limit}" for limit in limits]
    branches = []
    for part, summary, condition, offset in zip(parts, summaries, [*conditions, ""], ["", *offsets]):
        job = f"{textwrap.indent(summary, '// ')}\nconst int group = group_in_launch{offset};\n{part.body}"
        branches.append(f"{condition}{{\n{textwrap.indent(job, '    ')}\n}}")
    return ["const int group_in_launch = get_group_id(0);", " else ".join(branches)]


def _summary(group: Group, loops: Loops, writer: KernelWriter) -> str:
    first = next(iter(group.members))
    shape = first.inputs[0].shape if isinstance(first.op, Reduce) else first.shape
    what = naming.in_words([group]) + (f" on {shape}" if writer.specialize else "")
    return naming.wrapped(f"{what}. {loops.ownership}")


def _named_after_fused_ops(call: Call, group: Group) -> Call:
    source, name = call.source, naming.identifier([group])
    text = source.text.replace(f"void {source.name}(", f"void {name}(")
    if fused := naming.telling_names([group])[1:]:
        text = text.replace(
            "\n", f"\n// Each result goes through {', '.join(fused)} before it is stored.\n", 1
        )
    return call._replace(source=source._replace(name=name, text=text))


def _write_group(group: Group, writer: KernelWriter) -> Loops:
    """Start with as few loops as possible, and split one wherever that saves a view a division."""
    layout = group.layout or ((group.size, False),)
    while True:
        draft = _write_loops(group, layout, writer.draft())
        refined: list[tuple[int, bool]] = []
        for axis, (size, is_reduced) in zip(draft.axes, layout):
            inner = draft.body.cuts.get(axis)
            refined += [(size // inner, is_reduced), (inner, is_reduced)] if inner else [(size, is_reduced)]
        if len(refined) == len(layout):
            return _write_loops(group, layout, writer)
        layout = tuple(refined)


def _write_loops(group: Group, layout: Layout, writer: KernelWriter) -> Loops:
    body = Body(writer, group.members)
    traits = writer.traits
    if group.layout is None:
        loops = CpuElements(body, layout) if traits.is_cpu else GpuElements(body, layout)
        with loops.each_element():
            body.compute_and_store(list(group.members), loops.element_index)
        return loops

    stages = _stages(group)
    if traits.is_cpu:
        rows: RowLoops = CpuRows(body, layout) if layout[-1][1] else CpuStrips(body, layout)
    else:
        passes = sum(not all(_is_row_step(node, group) for node in stage) for stage in stages)
        rows = GpuRows(body, layout, lanes_for(group.layout, traits.group_size), passes)
    with rows.whole_kernel():
        for stage in stages:
            _write_row_step([node for node in stage if _is_row_step(node, group)], rows)
            _write_pass([node for node in stage if not _is_row_step(node, group)], rows)
    return rows


def _is_row_step(node: Node, group: Group) -> bool:
    return node.size != group.size and not isinstance(node.op, Reduce)


def _stages(group: Group) -> list[list[Node]]:
    """A stage is some steps done once a row, then one pass over the row. Its reductions serve the next."""
    stage_of: dict[Node, int] = {}
    for node, expression in group.members.items():
        ready = [
            stage_of[each] + isinstance(each.op, Reduce) for each in expression.reads if each in stage_of
        ]
        stage_of[node] = max(ready, default=0)
    return [
        [node for node in stage_of if stage_of[node] == stage] for stage in range(max(stage_of.values()) + 1)
    ]


def _write_row_step(nodes: Sequence[Node], loops: RowLoops) -> None:
    if not nodes:
        return
    body = loops.body
    variables = [loops.row_variable(node.dtype, body.name("row_value")) for node in nodes]
    with loops.each_row():
        for node, variable in zip(nodes, variables):
            body.line(f"{variable} = {body.value(node, loops.row_index)};")
            body.hold(node, variable)
    _store_rows(nodes, loops)


def _write_pass(nodes: Sequence[Node], loops: RowLoops) -> None:
    body = loops.body
    reductions = {node: node.op for node in nodes if isinstance(node.op, Reduce)}
    stored = [node for node in nodes if node not in reductions and node in body.writer.storage.in_memory]
    if not reductions and not stored:
        return
    totals = {
        node: loops.row_variable(node.dtype, body.name(op.name), op.identity)
        for node, op in reductions.items()
    }
    with loops.each_element():
        for node, op in reductions.items():
            term = body.value(node.inputs[0], loops.element_index)
            if body.writer.traits.loses_subtractions and (op.name, node.dtype) == ("sum", FLOAT32):
                body.line(
                    "// Adding 0 keeps this compiler from subtracting a negated term, which it gets wrong."
                )
                term = f"({term} + 0.0f)"
            body.line(f"{totals[node]} = {op.combine.format(totals[node], term)};")
        body.compute_and_store(stored, loops.element_index)
    for node, op in reductions.items():
        loops.combine_lanes(totals[node], node.dtype, op)
        body.hold(node, totals[node])
    _store_rows(list(reductions), loops)


def _store_rows(nodes: Sequence[Node], loops: RowLoops) -> None:
    stored = [node for node in nodes if node in loops.body.writer.storage.in_memory]
    if stored:
        with loops.each_row(), loops.row_owner():
            loops.body.compute_and_store(stored, loops.row_index)
