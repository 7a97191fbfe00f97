"""One way to multiply 16-bit tiles, for Hopper's `wgmma` and for the `mma` of all cards since Ampere.

A *tile* is an array of `uint4` in local memory, aligned to 1024 bytes and ordered by `chunk_place`. Its lines
are a multiple of 8. A *warp group* is 128 work-items, and a kernel's step goes like this:

    start_copy(tile + chunk_place(line, chunk, LINES), from, is_inside); ...; commit_copies();
    wait_for_copies(0); publish_tiles(); barrier(CLK_LOCAL_MEM_FENCE);
    begin_products(); multiplier(sums, ...); ...; commit_products();
    wait_for_products(0); pin_sums(sums, COUNT);

Until that wait, nothing but further products may touch the sums, and nothing may change the operands.
"""

import functools
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from litenn.backend.driver import SM_90A
from litenn.backend.traits import Traits
from litenn.compiler.codegen import KernelWriter, helpers, templates
from litenn.graph import DType

# A line of a "k_major" tile runs along K, and a line of a "transposed" one has a single K.
TileLayout = Literal["k_major", "transposed", "registers"]

CHUNK = 8  # values in the 16 bytes of one copy
OPERAND_TYPES = {"bfloat16": "bf16", "float16": "f16"}  # as PTX calls them

_HOPPER_LOCAL_BYTES = 200 * 1024  # its driver reports 48 KB, yet runs kernels that declare far more
_DRIVER_LOCAL_BYTES = 1024  # the few bytes that the compiler adds can cost the tiles' whole alignment
_ASYNC_STEPS = {
    "publish_tiles()": "wgmma_publish()",
    "begin_products()": "wgmma_begin()",
    "commit_products()": "wgmma_commit()",
    "wait_for_products(pending)": "wgmma_wait(pending)",
    "pin_sums(sums, count)": "wgmma_pin(sums, count)",
}

helpers.define_file(Path(__file__).with_name("ptx.cl"))
helpers.define_file(Path(__file__).with_name("tiles.cl"))


class TensorCores(NamedTuple):
    type: str  # of the operands, as PTX calls it: "bf16" or "f16"
    is_async: bool  # `wgmma`, rather than `mma`

    @property
    def dtype(self) -> DType:
        return next(np.dtype(name) for name, own in OPERAND_TYPES.items() if own == self.type)

    def local_bytes(self, traits: Traits) -> int:
        """The most that a kernel may declare."""
        return _HOPPER_LOCAL_BYTES if self.is_async else traits.local_bytes - _DRIVER_LOCAL_BYTES

    def define_macros(self, writer: KernelWriter) -> None:
        """The steps around the products, which are nothing for `mma`, and `pack` and `unpack` for pairs."""
        _define_hopper_helpers()
        writer.define(
            *(f"#define {step} {call * self.is_async}".rstrip() for step, call in _ASYNC_STEPS.items()),
            f"#define pack(low, high) to_{self.type}s(low, high)",
            f"#define unpack(pair) from_{self.type}s(pair)",
        )

    def multiplier(self, columns: int, a: TileLayout, b: TileLayout) -> str:
        """The name of a function by which a warp group adds a (64, 16) @ b (16, `columns`) to its sums:

            name(sums, adds, a_tile, a_lines, first_row, b_tile, b_lines, first_column, k)

        `columns` is a multiple of 8 up to 256, and `k` one of 16. The first row or column is a multiple of 8,
        or in a transposed tile of 64. Without `adds`, the product replaces the sums.

        Work-item `id` has `columns / 2` sums. Its n-th is in row `id / 32 % 4 * 16 + id % 32 / 4 +
        n / 2 % 2 * 8` and column `n / 4 * 8 + id % 4 * 2 + n % 2`. An `a` in "registers" is one `uint4` in
        place of three arguments: eight values in that same order, packed in pairs.
        """
        return _multiplier(self, columns, a, b)


@functools.cache
def _multiplier(cores: TensorCores, columns: int, a: TileLayout, b: TileLayout) -> str:
    assert columns in range(8, 257, 8) and b != "registers"
    name = f"{'wgmma' if cores.is_async else 'mma'}_{cores.type}_64x{columns}_{a}_by_{b}"
    values = {"name": name, "columns": columns, "a": a, "b": b, "sm_90a": SM_90A, **cores._asdict()}
    return helpers.define(templates.render("ops/tensor_cores/multiply.cl", **values))


@functools.cache
def _define_hopper_helpers() -> None:
    for text in templates.render("ops/tensor_cores/hopper.cl", sm_90a=SM_90A).split("\n\n"):
        helpers.define(text)
