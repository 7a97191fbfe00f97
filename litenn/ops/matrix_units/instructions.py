"""The makers' matrix instructions, one row each.

With one, a *crew* of lanes adds a (rows, 16) @ b (16, columns) to a *block* of sums, which is spread over
their registers. Each lane brings a *fragment* of both operands.

Intel's and AMD's instructions give a lane part of a column of the result. So they get b as their first
operand, and compute the transpose. Then every maker's lanes hold rows, as a softmax wants them to.
"""

from typing import Literal, NamedTuple

from litenn.backend.driver import TWICE_THE_REGISTERS
from litenn.compiler.codegen.local_memory import HOPPER_BYTES

# A line of a "k_major" tile runs along K, and a line of a "transposed" one has a single K.
TileLayout = Literal["k_major", "transposed", "registers"]


class Fragment(NamedTuple):
    """How `lane` loads its part of `{tile}`, for the block that starts at `{outer}` and at `k`."""

    type: str
    k_major: str
    transposed: str


class Instruction(NamedTuple):
    name: str
    types: tuple[str, ...]  # of the operands. A tf32 takes the room of two others, and counts as two
    lanes: int
    rows: int
    columns: int
    # A lane's sums come in runs of neighbouring columns. If it has two rows, those are 8 apart.
    run: int
    lane_row: str  # of its first sum
    lane_column: str
    rate: int  # multiply-adds in a cycle, on one core
    a: Fragment
    b: Fragment
    multiply: str  # adds `a_fragment` @ `b_fragment` to `block`
    partners: tuple[int, ...] = ()  # the bits in which the lanes that share a row differ
    shuffle: str = ""  # by which those swap values
    from_sums: str = "{}"  # a's fragment, given a lane's sums of 16 columns packed in pairs
    # The layouts of a and b that load quickly, if only some do.
    layouts: tuple[TileLayout, TileLayout] | None = None
    attributes: str = ""  # that its kernels need
    # Its compiler's needs, as `make test-portable` shows them.
    registers_a_sum: int = 1  # of a matrix kernel. Intel's copies them all as the loop ends
    registers_a_line: float = 0  # of attention's passing tiles, for addresses and early loads
    is_async: bool = False  # whether it reads whole tiles by itself, while its lanes go on
    local_bytes: int = 0  # that a kernel can have, if that is more than the driver says

    @property
    def sharers(self) -> int:
        """The lanes that have parts of the same row."""
        return 1 << len(self.partners)

    @property
    def lane_rows(self) -> int:
        return self.rows * self.sharers // self.lanes


MMA = Instruction(
    "mma",
    ("bf16", "f16", "tf32"),
    lanes=32,
    rows=16,
    columns=16,
    run=2,
    lane_row="lane / 4",
    lane_column="lane % 4 * 2",
    rate=1000,
    partners=(1, 2),
    shuffle="ptx_shuffle",
    a=Fragment(
        "uint4",
        "load_blocks(chunk_at(8 * {outer} + {tile}, lane % 16, k + lane / 16 * 8))",
        "load_transposed_blocks(chunk_at(8 * k + {tile}, lane / 16 * 8 + lane % 8, {outer} + (lane & 8)))",
    ),
    b=Fragment(
        "uint4",
        "load_blocks(chunk_at(8 * {outer} + {tile}, lane / 16 * 8 + lane % 8, k + (lane & 8)))",
        "load_transposed_blocks(chunk_at(8 * k + {tile}, lane % 16, {outer} + lane / 16 * 8))",
    ),
    multiply="multiply_{type}(block, a_fragment, b_fragment.lo), "
    "multiply_{type}(block + 4, a_fragment, b_fragment.hi)",
)

# Four warps, each with the sums of `mma`. One instruction takes up to 256 columns (multiply.cl).
WGMMA = MMA._replace(
    name="wgmma",
    lanes=128,
    rows=64,
    columns=8,
    lane_row="lane / 32 * 16 + lane % 32 / 4",
    rate=2432,
    is_async=True,
    local_bytes=HOPPER_BYTES,
)

WMMA_RDNA4 = Instruction(
    "wmma_rdna4",
    ("bf16", "f16"),
    lanes=32,
    rows=16,
    columns=16,
    run=8,
    lane_row="lane % 16",
    lane_column="lane / 16 * 8",
    rate=1024,
    partners=(16,),
    shuffle="amdgcn_shuffle",
    a=Fragment(
        "uint4",
        "eight_along({tile}, {outer}, lane % 16, k + lane / 16 * 8)",
        "eight_across({tile}, k + lane / 16 * 8, {outer}, lane % 16)",
    ),
    b=Fragment(
        "uint4",
        "eight_along({tile}, {outer}, lane % 16, k + lane / 16 * 8)",
        "eight_across({tile}, k + lane / 16 * 8, {outer}, lane % 16)",
    ),
    multiply="vstore8(__builtin_amdgcn_wmma_f32_16x16x16_{type}_w32_gfx12("
    "as_{element}8(b_fragment), as_{element}8(a_fragment), vload8(0, block)), 0, block)",
    layouts=("k_major", "k_major"),
    registers_a_line=1.5,
)

# Both halves of the wave load all of K. One gets the even results and one the odd, so b is dealt out in
# an order that makes neighbours of each one's columns.
WMMA_RDNA3 = WMMA_RDNA4._replace(
    name="wmma_rdna3",
    rate=512,
    a=Fragment(
        "uint8",
        "sixteen_along({tile}, {outer}, lane % 16, k)",
        "sixteen_across({tile}, k, {outer}, lane % 16)",
    ),
    b=Fragment(
        "uint8",
        "sixteen_along({tile}, {outer}, lane % 2 * 8 + lane % 16 / 2, k)",
        "sixteen_across({tile}, k, {outer}, lane % 2 * 8 + lane % 16 / 2)",
    ),
    multiply="vstore8(__builtin_amdgcn_wmma_f32_16x16x16_{type}_w32("
    "as_{element}16(b_fragment), as_{element}16(a_fragment), vload8(0, block)), 0, block)",
    from_sums="with_other_half({})",
    registers_a_line=2.25,
)

XMX8 = Instruction(
    "xmx8",
    ("bf16", "f16"),
    lanes=8,
    rows=8,
    columns=8,
    run=8,
    lane_row="lane",
    lane_column="0",
    rate=2048,
    a=Fragment(
        "uint8",
        "sixteen_along({tile}, {outer}, lane, k)",
        "sixteen_across({tile}, k, {outer} & ~15, {outer} % 16 + lane)",
    ),
    b=Fragment(
        "uint8",
        "pairs_across({tile}, {outer}, k, 2 * lane)",
        "paired(eight_along({tile}, k, 2 * lane, {outer}), eight_along({tile}, k, 2 * lane + 1, {outer}))",
    ),
    multiply="vstore8(intel_sub_group_{type}_{type}_matrix_mad_k16("
    "as_int8(b_fragment), as_int8(a_fragment), vload8(0, block)), 0, block)",
    layouts=("k_major", "transposed"),
    attributes=f"intel_reqd_sub_group_size(8), {TWICE_THE_REGISTERS}",
    registers_a_sum=2,
    registers_a_line=1,
)

XMX16 = XMX8._replace(
    name="xmx16",
    lanes=16,
    rows=16,
    b=Fragment("uint4", "eight_across({tile}, {outer}, k, lane)", "eight_along({tile}, k, lane, {outer})"),
    multiply="vstore8(intel_sub_group_{type}_{type}_matrix_mad_k16("
    "as_short8(b_fragment), as_int8(a_fragment), vload8(0, block)), 0, block)",
    attributes=f"intel_reqd_sub_group_size(16), {TWICE_THE_REGISTERS}",
)

INSTRUCTIONS = {each.name: each for each in (WGMMA, MMA, WMMA_RDNA3, WMMA_RDNA4, XMX8, XMX16)}
