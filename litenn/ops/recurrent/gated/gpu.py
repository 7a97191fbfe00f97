"""The walk on a GPU, with the weights on chip in the manner of FlashRNN (Pöppel et al. 2024)."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from litenn import graph
from litenn.compiler.codegen import Draft, KernelWriter, helpers
from litenn.graph import BFLOAT16, FLOAT32, Node, Spec, ceil_div
from litenn.ops.recurrent.gated import layouts
from litenn.ops.recurrent.gated.layouts import BLOCK_ROWS, Layout, Problem, Resources
from litenn.ops.recurrent.gated.passes import Pass, Sizes, WalkKernel

PATIENCE = 1 << 16  # looks at what another work-group should have written; a hundredth of a second or more

helpers.define_file(Path(__file__).with_name("teams.cl"))


def walk(own: Pass, has: Resources, inputs: Sequence[Node]) -> list[Node]:
    layout = graph.decided(layouts.best_layout, _problem(own.sizes(inputs)), has)
    assert layout
    matrix = graph.converted(own.matrix(inputs[1]), BFLOAT16 if layout.operand == "bf16" else FLOAT32)
    results = graph.apply_all(_GpuWalk(own, layout), inputs[0], graph.materialized(matrix), *inputs[2:])
    return [graph.converted(each, FLOAT32) for each in results]


@dataclass(frozen=True)
class _GpuWalk(WalkKernel):
    """Its weight comes as a matrix in the type of the operands, which the messages have too."""

    layout: Layout

    def infer(self, *inputs: Node) -> list[Spec]:
        shapes, operands = self.own.result_shapes(inputs), (self.own.messages, "input_grad")
        return [
            (shape, inputs[1].dtype if name in operands else FLOAT32)
            for name, shape in zip(self.own.result_names, shapes)
        ]

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        layout, traits, dtype = self.layout, writer.traits, node.inputs[1].dtype
        problem = _problem(self.own.sizes(node.inputs))
        teams, own_blocks = layouts.teams_for(layout, problem, traits.compute_units)
        jobs = problem.directions * ceil_div(problem.blocks, own_blocks)
        writer.declare_counters()
        writer.define_each(writer.argument, teams=teams, jobs=jobs, own_rows=own_blocks * BLOCK_ROWS)
        writer.define_each(writer.argument, most_looks=PATIENCE)
        writer.define(**{name.upper(): size for name, size in layout.sizes.items()})
        writer.define(BLOCK_ROWS=BLOCK_ROWS, CHUNKS=problem.sent * problem.width * dtype.itemsize // 16)
        encoder = helpers.best_for(traits, "to_bfloat16") if dtype == BFLOAT16 else ""
        writer.define(f"#define encoded(value) {encoder}(value)")
        fence = helpers.best_for(traits, "fence_device")
        saves_registers = traits.family.has_few_registers
        body = self.body(writer, node, "gpu.cl", layout=layout, fence=fence, saves_registers=saves_registers)
        comment = self.comment(writer, node, "work-group", str(BLOCK_ROWS))
        if layout.members > 1:
            comment = self.comment(writer, node, f"team of {layout.members} work-groups", "some")
            comment += f"\nEach of its groups owns {layout.units} units."
        if layout.is_relay:
            title, _ = comment.splitlines()
            comment = f"{title}\nA launch takes one step, and a work-group {layout.units} units of it."
        draft = writer.finish(comment, body, teams * layout.members, layout.group_size)
        return draft._replace(launches=self.own.sizes(node.inputs).steps + 1) if layout.is_relay else draft


def _problem(sizes: Sizes) -> Problem:
    return Problem(ceil_div(sizes.rows, BLOCK_ROWS), *sizes[2:])
