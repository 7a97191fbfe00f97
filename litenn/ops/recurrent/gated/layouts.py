"""How a GPU's work-groups share a walk, and how their work-items share a step.

The units are cut into *slices*, and the rows into *blocks* of eight. If a slice's weights fit the registers of
one work-group, a *team* with a group for each slice walks some blocks together, and never loads a weight
again. Otherwise a lone group takes a block through all slices, and streams the weights at every step.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from litenn.backend.device import Device
from litenn.compiler.graph import ceil_div, size_class
from litenn.compiler.target import Target
from litenn.ops.tensor_cores import working_cores

BLOCK_ROWS = 8
_MOST_HELD = 160  # registers for weights, of the 255 that an NVIDIA card gives a work-item
_MOST_FETCHES = 8  # chunks that a work-item has on their way at once
_MOST_CELLS = 4  # of a work-item, in one slice and block
_ON_TENSOR_CORES = {"tf32": "tf32", "bf16": "bf16", "mixed": "bf16"}


class Resources(NamedTuple):
    compute_units: int
    group_size: int
    local_bytes: int
    has_teams: bool
    operands: tuple[str, ...]  # the types in which products may be computed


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
    stages: int  # a message passes through local memory in so many parts
    lane_chunks: int  # in each stage
    holds_weights: bool

    @property
    def members(self) -> int:
        return self.slices if self.holds_weights else 1

    @property
    def group_size(self) -> int:
        return self.owners * self.lanes

    @property
    def stage_chunks(self) -> int:
        return self.lanes * self.lane_chunks

    @property
    def splits(self) -> int:
        """The partial sums of each product. Tensor cores add up those of four lanes themselves."""
        return self.lanes if self.operand == "float" else self.lanes // 4

    @property
    def cells(self) -> int:
        return ceil_div(BLOCK_ROWS * self.units, self.group_size)

    @property
    def pitches(self) -> tuple[int, int, int]:
        """Of a staged row, a row of partial sums, and a split. The gaps spread a warp over all banks."""
        row = self.owners * self.owned + 4 * (self.operand != "float")
        return self.stage_chunks | 4, row, BLOCK_ROWS * row + min(self.owners, 8)

    @property
    def local_bytes(self) -> int:
        staged, _, split = self.pitches
        return 16 * BLOCK_ROWS * staged + 4 * self.splits * split + 16


def resources(target: Target, precision: str) -> Resources:
    """Only NVIDIA's cards are known to run a work-group on each compute unit at once, and have a fence."""
    device, traits = target
    cores = working_cores(device, "bf16")
    if cores is None:
        return Resources(traits.compute_units, traits.group_size, traits.local_bytes, False, ("float",))
    operands = ("float", _ON_TENSOR_CORES.get(precision, "float"))
    return Resources(traits.compute_units, traits.group_size, cores.local_bytes(traits), True, operands)


def suits_kernels(device: Device, precision: str, rows: int, directions: int, gates: int, width: int) -> bool:
    if device.traits.is_cpu:
        return True
    has, blocks = resources(Target(device, device.traits), precision), ceil_div(rows, BLOCK_ROWS)
    return all(
        best_layout(Problem(blocks, directions, width, *each), has) for each in ((1, gates), (gates, 1))
    )


@functools.lru_cache(maxsize=256)
def best_layout(problem: Problem, has: Resources) -> Layout | None:
    """The batch counts only by its class, so that near sizes share a kernel."""
    problem = problem._replace(blocks=size_class(problem.blocks))
    return min(layouts(problem, has), key=lambda layout: step_cycles(layout, problem, has), default=None)


def layouts(problem: Problem, has: Resources) -> Iterator[Layout]:
    """All that fit."""
    _, _, width, sent, received = problem
    slice_sizes = {min(1 << power, width) for power in range(3, 8)}
    for operand, units, most in itertools.product(
        dict.fromkeys(has.operands), sorted(slice_sizes), (256, 128, 64, 32)
    ):
        owned = max(received, 4 // received) if operand == "float" else 2 * received
        owners, chunks = units * received // owned, sent * width // (8 if operand == "bf16" else 4)
        lanes = 4 * min(min(most, has.group_size) // (4 * owners), ceil_div(chunks, 4))
        if not lanes or (operand != "float" and owners % 8):
            continue
        each, slices = ceil_div(chunks, lanes), ceil_div(width, units)
        for stages in range(ceil_div(each * BLOCK_ROWS, owners * _MOST_FETCHES), each + 1):
            layout = Layout(
                operand, units, slices, owners, owned, lanes, stages, ceil_div(each, stages), False
            )
            if layout.local_bytes <= has.local_bytes and layout.cells <= _MOST_CELLS:
                yield layout
                if (
                    has.has_teams
                    and slices <= has.compute_units
                    and 4 * owned * stages * layout.lane_chunks <= _MOST_HELD
                ):
                    yield layout._replace(holds_weights=True)
                break


def teams_for(layout: Layout, problem: Problem, compute_units: int) -> tuple[int, int]:
    """How many teams to launch, and the blocks that each walks together. Those that wait must all fit."""
    blocks, directions, *_ = problem
    if layout.members == 1:
        return directions * blocks, 1
    most = compute_units // layout.members
    own_blocks = ceil_div(blocks, max(most // directions, 1))
    return min(most, directions * ceil_div(blocks, own_blocks)), own_blocks


def step_cycles(layout: Layout, problem: Problem, has: Resources) -> float:
    """A rough model of one time step."""
    teams, own_blocks = teams_for(layout, problem, has.compute_units)
    jobs = problem.directions * ceil_div(problem.blocks, own_blocks)
    turns = ceil_div(jobs, min(teams, has.compute_units))
    chunks = layout.stages * layout.stage_chunks
    weights = chunks * layout.owners * layout.owned
    busy = min(layout.group_size / 256, 1) ** 0.5
    multiplying = weights * (0.33 if layout.operand == "float" else 0.1) / busy
    fetching = 500 * layout.stages + BLOCK_ROWS * chunks / 3 + (not layout.holds_weights) * weights / 2
    finishing = layout.cells * (300 + 4 * layout.splits * problem.received)
    rounds = own_blocks * layout.slices // layout.members
    return turns * (rounds * (fetching + multiplying + finishing) + 500 * (layout.members > 1))
