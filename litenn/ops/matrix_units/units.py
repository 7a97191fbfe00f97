"""One way to multiply tiles, whichever instruction a device has.

A *tile* is an array of `uint4` in local memory, aligned to 1024 bytes and ordered by `chunk_at`. Its lines
are a multiple of 8. A kernel's step goes like this:

    start_copy(chunk_at(tile, LINES, line, place), from, is_inside); ...; commit_copies();
    wait_for_copies(0); publish_tiles(); barrier(CLK_LOCAL_MEM_FENCE);
    begin_products(); multiplier(sums, ...); ...; commit_products();
    wait_for_products(0); pin_sums(sums, COUNT);

Until that wait, nothing but further products may touch the sums, and nothing may change the operands. Where
copies or products are done at once, the steps around them are empty macros.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from litenn.backend.driver import SM_90A, TWICE_THE_REGISTERS
from litenn.backend.traits import Traits
from litenn.compiler.codegen import KernelWriter, helpers, templates
from litenn.graph import DType
from litenn.ops.matrix_units.instructions import Instruction, TileLayout

CHUNK = 8  # 16-bit values in the 16 bytes of one copy
OPERAND_TYPES = {"bfloat16": "bf16", "float16": "f16"}  # as the instructions call them

_DRIVER_LOCAL_BYTES = 1024  # the few bytes that the compiler adds can cost the tiles' whole alignment
_ASYNC_PRODUCTS = {
    "publish_tiles()": "wgmma_publish()",
    "begin_products()": "wgmma_begin()",
    "commit_products()": "wgmma_commit()",
    "wait_for_products(pending)": "wgmma_wait(pending)",
    "pin_sums(sums, count)": "wgmma_pin(sums, count)",
}
_ASYNC_COPIES = {
    "commit_copies()": "ptx_commit_copies()",
    "wait_for_copies(pending)": "ptx_wait_for_copies(pending)",
}

helpers.define_file(Path(__file__).with_name("ptx.cl"))
helpers.define_file(Path(__file__).with_name("tiles.cl"))


class MatrixUnits(NamedTuple):
    instruction: Instruction
    type: str  # of the operands: "bf16", "f16" or "tf32"
    copies_async: bool  # whether copies to local memory go past the registers, while their work-items go on

    def __repr__(self) -> str:
        return f"{self.instruction.name} on {self.type}"

    @property
    def dtype(self) -> DType:
        return np.dtype({own: name for name, own in OPERAND_TYPES.items()}.get(self.type, "float32"))

    def local_bytes(self, traits: Traits) -> int:
        """The most that a kernel may declare."""
        return self.instruction.local_bytes or traits.local_bytes - _DRIVER_LOCAL_BYTES

    def registers(self, traits: Traits) -> int:
        return traits.family.registers * (2 if TWICE_THE_REGISTERS in self.instruction.attributes else 1)

    def prepare(self, writer: KernelWriter) -> None:
        """Give a kernel its attributes, and macros for the steps above and for the places of its sums."""
        _define_hopper_helpers()
        row, pair = self.instruction, f"{self.type}s"
        writer.attributes = row.attributes
        for steps, is_async in ((_ASYNC_PRODUCTS, row.is_async), (_ASYNC_COPIES, self.copies_async)):
            writer.define(*(f"#define {step} {call * is_async}".rstrip() for step, call in steps.items()))
        copy, word_copy = ("ptx_" * self.copies_async + name for name in ("copy_chunk", "copy_word"))
        writer.define(
            start_copy=copy,
            start_word_copy=word_copy,
            pack=helpers.best_for(writer.traits, f"to_{pair}"),
            unpack=helpers.best_for(writer.traits, f"from_{pair}"),
            quick_exp2="ptx_exp2" if self.copies_async else "native_exp2",
            LANES=row.lanes,
        )
        writer.define(*templates.render("ops/matrix_units/places.cl", row=row).splitlines())

    def multiplier(self, rows: int, columns: int, a: TileLayout, b: TileLayout) -> str:
        """The name of a function by which a crew adds a (`rows`, 16) @ b (16, `columns`) to its sums:

            name(sums, adds, a_tile, a_lines, first_row, b_tile, b_lines, first_column, k)

        Both sizes are whole blocks, and `k` is a multiple of 16. For `wgmma`, the part of a transposed
        tile starts at a multiple of 64, or else crosses none. Without `adds`, the product replaces the sums.

        The sums are those of one *strip* of blocks after the other. An `a` in "registers" is a strip's sums
        of 16 columns, in place of three arguments, as `as_operand` has turned them.
        """
        return _multiplier(self, rows, columns, a, b)

    def as_operand(self, sums: str) -> str:
        """The text for a's fragment, given that for a pointer to a strip's sums of 16 columns."""
        row = self.instruction
        pairs = [f"pack({sums}[{n}], {sums}[{n + 1}])" for n in range(0, 16 * row.rows // row.lanes, 2)]
        return row.from_sums.format(f"(uint{len(pairs)})({', '.join(pairs)})")


@functools.cache
def _multiplier(units: MatrixUnits, rows: int, columns: int, a: TileLayout, b: TileLayout) -> str:
    row = units.instruction
    assert rows % row.rows == columns % row.columns == 0 and b != "registers"
    name = f"{row.name}_{units.type}_{rows}x{columns}_{a}_by_{b}"
    values = {"name": name, "rows": rows, "columns": columns, "a": a, "b": b, "sm_90a": SM_90A}
    return helpers.define(
        templates.render("ops/matrix_units/multiply.cl", row=row, type=units.type, **values)
    )


@functools.cache
def _define_hopper_helpers() -> None:
    for text in templates.render("ops/matrix_units/hopper.cl", sm_90a=SM_90A).split("\n\n"):
        helpers.define(text)
