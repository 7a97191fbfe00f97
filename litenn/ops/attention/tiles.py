"""Attention's kernels on float32.

The algorithms are in `forward.cl`, `backward_queries.cl` and `backward_keys.cl`. `cpu.cl` and `gpu.cl` say
where the tiles lie and how they are multiplied. `backward_heads.cl` joins both backward passes for a CPU.
"""

import itertools
import math
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.compiler.codegen import Draft, KernelWriter, helpers, templates
from litenn.compiler.codegen.lanes import combining_function
from litenn.compiler.codegen.local_memory import usable_bytes
from litenn.compiler.target import Target
from litenn.graph import BOOL, Node, Reducer, ceil_div
from litenn.ops.attention.passes import AttentionPass
from litenn.ops.matrix_units import working_units
from litenn.ops.reduce.primitives import SUM

_ROWS = ((64, 32), (32, 32), (32, 16), (16, 16), (16, 8))  # own and passing, the best first
_CPU_ROWS = 32
_AMPLE_REGISTERS = 128  # to spare, with which all the loads of a tile can be on their way at once
_REDUCERS = {
    "sum": SUM,
    "max": Reducer("row_max", "{0} > {1} ? {0} : {1}", -math.inf),
}  # a maximum is never NaN


class Tiles(NamedTuple):
    own: int  # rows
    passing: int
    lanes: int  # work-items that share a pair of own rows

    @property
    def group_size(self) -> int:
        return self.own // 2 * self.lanes


def gpu_tiles(head_sizes: tuple[int, int], traits: Traits, on_tensor_cores: bool = False) -> Tiles | None:
    """The largest that fit into local memory. Eight lanes share the sums for which four lack registers."""
    suits_four = on_tensor_cores or sum(head_sizes) // 2 <= traits.family.spare_registers
    for lanes, (own, passing) in itertools.product((4,) if suits_four else (8, 4), _ROWS):
        floats_a_row = sum(4 * lanes * ceil_div(each, 4 * lanes) + 4 for each in head_sizes)
        tiles, floats = Tiles(own, passing, lanes), (own + passing) * floats_a_row + own * (passing + 4)
        if 4 * floats <= usable_bytes(traits) and tiles.group_size <= traits.group_size:
            return tiles
    return None


class Float32Pass(AttentionPass):
    def write(self, writer: KernelWriter, node: Node) -> Draft:
        arrays, traits = dict(zip(self.input_names, node.inputs)), writer.traits
        # tf32 serves bf16 too: these kernels wait for memory and for exp, not for their products.
        may_round = self.options.precision != "float32"
        on_tensor_cores = may_round and working_units(Target(node.device, traits), "tf32") is not None
        head_sizes = arrays["q"].shape[-1], arrays["v"].shape[-1]
        shared = None if traits.is_cpu else gpu_tiles(head_sizes, traits, on_tensor_cores)
        own, passing, group_size, width = _CPU_ROWS, _CPU_ROWS, 1, traits.vector_width
        if shared:
            own, passing, group_size = shared.own, shared.passing, shared.group_size
            writer.define(LANES=shared.lanes)
            writer.held_floats = 2 * sum(head_sizes) // shared.lanes
        else:
            helpers.define(templates.render("ops/matrix/transpose.cl", width=width))
        self.define_tiles(writer, own, passing)
        writer.define(GROUP_SIZE=group_size)
        self.declare(writer, node)
        self._define_scores(writer, arrays.get("mask"))
        body = templates.render(
            f"ops/attention/{self.kind}.cl",
            style=f"ops/attention/{'gpu' if shared else 'cpu'}.cl",
            exp="exp" if shared else "exp_up_to_one",
            own_rows=own,
            head_sizes=head_sizes,
            vectors_at_once=lambda counts: max(math.gcd(4 * width, *counts) // width, 1),
            owned="KEYS" if self.kind == "backward_keys" else "QUERIES",
            sums_heads=self.sums_heads(node),
            owns_head=self.kind == "backward_heads",
            width=width,
            of_lanes=lambda name: combining_function(traits, _REDUCERS[name], "float", 2),
            drops=bool(self.options.dropout),
            on_tensor_cores=on_tensor_cores,
            saves_registers=traits.family.spare_registers < _AMPLE_REGISTERS,
        )
        return self.finish(writer, node, body, own, group_size)

    def _define_scores(self, writer: KernelWriter, mask: Node | None) -> None:
        conditions, score = ["(query) < QUERIES", "(key) < KEYS"], "(product) * SCALE"
        if self.options.causal:
            conditions.append("(key) <= (query) + KEYS - QUERIES")
        if self.options.window:
            conditions += ["(key) >= first_key_seen_by(query)", "(key) < end_of_keys_seen_by(query)"]
        if mask is not None and mask.dtype == BOOL:
            conditions.append("mask_at(query, key)")
        elif mask is not None:
            score += " + mask_at(query, key)"
        writer.define(f"#define sees(query, key) ({' && '.join(conditions)})")
        writer.define(f"#define score(product, query, key) (sees(query, key) ? {score} : -INFINITY)")
