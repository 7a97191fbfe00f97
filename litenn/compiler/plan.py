"""What the compiler makes of a program. It is plain data: no node, no buffer and no built kernel."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from litenn.backend.traits import Traits
from litenn.compiler.codegen.drafts import Call, Draft, HostCall
from litenn.compiler.description import Description
from litenn.graph import DType, Span


class Launch(NamedTuple):
    call: Call | HostCall
    jobs: Sequence[Draft]  # the same work, or none if it cannot share a launch
    description: Description | None  # of a kernel


Round = list[Launch]  # none of which needs another
Run = list[Round]  # that can be merged into one launch


class Plan(NamedTuple):
    """Its buffers are numbered: inputs, then outputs, then temporaries. Any size in it may be free."""

    traits: Traits
    runs: Sequence[Run]
    input_count: int
    output_bytes: Sequence[int]
    scratch_bytes: Sequence[int]
    number_types: Sequence[DType]
    results: Mapping[int, int]  # for the places of nodes in the program, their buffers


class Repeat(NamedTuple):
    """The host's work for a loop. It takes the carries, sequences and shared values, and then its results."""

    before: Plan | None  # computes what no step need repeat
    each: Plan
    times: Span
    carry_count: int
    sequence_count: int
    shared_count: int


def launches_of(run: Run) -> list[Launch]:
    return [launch for together in run for launch in together]
