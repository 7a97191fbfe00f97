"""How a GPU's work-groups share a walk, and how their work-items share a step.

The units are cut into *slices*, and the rows into *blocks* of eight. A *team* has one work-group a slice, and
walks some blocks together. If a slice's weights fit its group's registers, they are loaded only once.
Where groups must not wait for each other, a lone one takes its block through all slices at every step. If
that takes longer than a launch, each step is one launch of a *relay*, with a group for each slice and block.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from litenn.backend.families import Family
from litenn.compiler.codegen.local_memory import usable_bytes
from litenn.compiler.target import Target
from litenn.graph import ceil_div, size_class
from litenn.ops.matrix_units import working_units

BLOCK_ROWS = 8
_MOST_FETCHES = 8  # chunks that a work-item has on their way at once
_MOST_CELLS = 4  # of a work-item, in one slice and block
_OPERANDS = {"tf32": ("tf32", "float"), "bf16": ("bf16", "float"), "mixed": ("bf16", "float")}
# What a step of the composed form costs: its launches, and its product on one compute unit.
_LAUNCHES = 4.5
_PRODUCTS_A_CYCLE = {"float": 80, "tf32": 400, "bf16": 800}


class Resources(NamedTuple):
    compute_units: int
    group_size: int
    local_bytes: int
    has_teams: bool
    operands: tuple[str, ...]  # the types in which products may be computed
    family: Family


class Problem(NamedTuple):
    blocks: int  # in each direction
    directions: int
    width: int
    sent: int
    received: int


class Layout(NamedTuple):
    """A *chunk* is 16 bytes along K. Each `owner` has some of a slice's products, and its `lanes` share K."""

    operand: str  # "float", or for tensor cores "tf32" or "bf16"
    units: int  # of a slice
    slices: int
    owners: int
    owned: int  # products of each
    lanes: int
    pieces: int  # a message passes through local memory in so many parts
    lane_chunks: int  # in each piece
    members: int = 1  # of a team
    holds_weights: bool = False
    is_relay: bool = False

    @property
    def group_size(self) -> int:
        return self.owners * self.lanes

    @property
    def piece_chunks(self) -> int:
        return self.lanes * self.lane_chunks

    @property
    def fetches(self) -> int:
        """The chunks of a piece that each work-item copies."""
        return ceil_div(BLOCK_ROWS * self.piece_chunks, self.group_size)

    @property
    def splits(self) -> int:
        """The partial sums of each product. Tensor cores add up those of four lanes themselves."""
        return self.lanes if self.operand == "float" else self.lanes // 4

    @property
    def cells(self) -> int:
        return ceil_div(BLOCK_ROWS * self.units, self.group_size)

    @property
    def pitches(self) -> dict[str, int]:
        """Of a row of messages, a row of partial sums, and a split. The gaps spread a warp over all banks."""
        row = self.owners * self.owned + 4 * (self.operand != "float")
        split = BLOCK_ROWS * row + min(self.owners, 8)
        return {"piece_pitch": self.piece_chunks | 4, "row_pitch": row, "split_pitch": split}

    @property
    def local_bytes(self) -> int:
        arrived, _, split = self.pitches.values()
        return 16 * BLOCK_ROWS * arrived + 4 * self.splits * split + 16

    @property
    def sizes(self) -> dict[str, int]:
        """All that the kernel's text needs."""
        names = "members group_size slices units cells owners owned lanes splits pieces piece_chunks"
        return {
            name: getattr(self, name) for name in (*names.split(), "lane_chunks", "fetches")
        } | self.pitches


def resources(target: Target, precision: str) -> Resources:
    """Only NVIDIA's cards are known to run a work-group on each compute unit at once, and have a fence."""
    traits = target.traits
    has = Resources(
        traits.compute_units, traits.group_size, usable_bytes(traits), False, ("float",), traits.family
    )
    if traits.compute_capability < 80 or (units := working_units(target, "bf16")) is None:
        return has
    operands = _OPERANDS.get(precision, has.operands)
    return has._replace(
        local_bytes=units.local_bytes(traits), has_teams=traits.forms_teams, operands=operands
    )


def suits_kernels(target: Target, precision: str, forward: Problem) -> bool:
    """A huge step is better off as a tiled product of its own, beside which launches cost little."""
    has, backward = resources(target, precision), forward._replace(sent=forward.received, received=1)
    cycles = sum(
        step_cycles(layout, problem, has) if (layout := best_layout(problem, has)) else math.inf
        for problem in (forward, backward)
    )
    products = BLOCK_ROWS * forward.blocks * forward.received * forward.width**2
    rate = has.compute_units * max(_PRODUCTS_A_CYCLE[each] for each in has.operands)
    return cycles < 2 * forward.directions * (_LAUNCHES * has.family.launch_cycles + products / rate)


@functools.lru_cache(maxsize=256)
def best_layout(problem: Problem, has: Resources) -> Layout | None:
    """The batch counts only by its class, so that near sizes share a kernel."""
    problem = problem._replace(blocks=size_class(problem.blocks))
    return min(layouts(problem, has), key=lambda layout: step_cycles(layout, problem, has), default=None)


def layouts(problem: Problem, has: Resources) -> Iterator[Layout]:
    """All that fit."""
    slice_sizes = sorted({min(units, problem.width) for units in (8, 16, 32, 64, 128)})
    group_sizes = [size for size in (256, 128, 64, 32) if size <= has.group_size]
    for sizes in itertools.product(has.operands, slice_sizes, group_sizes):
        stagings = _stagings(problem, *sizes)
        layout = next((each for each in stagings if each.local_bytes <= has.local_bytes), None)
        if layout is None or layout.cells > _MOST_CELLS:
            continue
        yield layout
        if not has.has_teams and layout.slices > 1:
            yield layout._replace(is_relay=True)
        if has.has_teams and max(layout.slices, problem.directions) <= has.compute_units:
            registers = 4 * layout.owned * layout.pieces * layout.lane_chunks
            yield layout._replace(
                members=layout.slices, holds_weights=registers <= has.family.spare_registers
            )


def _stagings(problem: Problem, operand: str, units: int, largest_group: int) -> Iterator[Layout]:
    """With ever more pieces, which need ever less local memory."""
    _, _, width, sent, received = problem
    owned = max(received, 4 // received) if operand == "float" else 2 * received
    owners, chunks = units * received // owned, sent * width // (8 if operand == "bf16" else 4)
    lanes = 4 * min(largest_group // (4 * owners), ceil_div(chunks, 4))
    if lanes and (operand == "float" or owners % 8 == 0):
        each, slices = ceil_div(chunks, lanes), ceil_div(width, units)
        for pieces in range(1, each + 1):
            layout = Layout(operand, units, slices, owners, owned, lanes, pieces, ceil_div(each, pieces))
            if layout.fetches <= _MOST_FETCHES:
                yield layout


def teams_for(layout: Layout, problem: Problem, compute_units: int) -> tuple[int, int]:
    """How many teams to launch, and the blocks that each walks together. Those that wait must all fit."""
    blocks, directions, *_ = problem
    if layout.members == 1:
        return directions * blocks * (layout.slices if layout.is_relay else 1), 1
    most = compute_units // layout.members
    own_blocks = ceil_div(blocks, max(most // directions, 1))
    return min(most, directions * ceil_div(blocks, own_blocks)), own_blocks


def step_cycles(layout: Layout, problem: Problem, has: Resources) -> float:
    """A rough model of one time step, fitted to an H100."""
    teams, own_blocks = teams_for(layout, problem, has.compute_units)
    jobs = teams if layout.is_relay else problem.directions * ceil_div(problem.blocks, own_blocks)
    turns = ceil_div(jobs, min(teams, has.compute_units))
    chunks = layout.pieces * layout.piece_chunks
    weights = chunks * layout.owners * layout.owned
    idleness = math.sqrt(256 / layout.group_size)
    multiplying = weights * (0.4 if layout.operand == "float" else 0.1) * idleness
    fetching = 600 * layout.pieces + BLOCK_ROWS * chunks / 3 + (not layout.holds_weights) * weights / 2
    finishing = layout.cells * (500 + 4 * layout.splits * problem.received)
    if layout.is_relay:
        return turns * (fetching + multiplying + finishing) + has.family.launch_cycles
    rounds = own_blocks * layout.slices // layout.members
    return turns * (rounds * (fetching + multiplying + finishing) + 1000 * (layout.members > 1))
