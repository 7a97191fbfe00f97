"""Computes nodes right away, through the same compiler as `jit`. Programs are found by their form."""

from collections.abc import Iterable
from typing import Any

from litenn.compiler.build import Options
from litenn.compiler.literals import SizeHistory
from litenn.graph import Node, Program
from litenn.runtime.binding import Executable, executable

_PLANS_KEPT = 4096
_WORDS_KEPT = 1 << 20  # in all keys: a plan for a long backward pass counts for many small ones
_history = SizeHistory()
_plans: dict[tuple[object, ...], Any] = {}  # executables by their program's form, and what ops keep of those


def compute(nodes: Iterable[Node], keep_all: bool = False) -> list[tuple[Program, Executable]]:
    """Give each node's base a buffer. With `keep_all`, also keep what had to be stored on the way."""
    roots, runs = [base for node in nodes if (base := node.base).buffer is None], []
    for device in {root.device: None for root in roots}:
        program = Program.of([root for root in roots if root.device is device])
        if (built := find(key := (device, device.traits, keep_all, *program.form))) is None:
            keep(key, built := executable(program, Options(_history, specialize=False, keep_all=keep_all)))
        buffers = [x.buffer for x in program.inputs if x.buffer]
        buffers += built.run(buffers, [x.value for x in program.numbers])
        for place, slot in built.results.items():
            program.nodes[place].settle(buffers[slot])
        runs.append((program, built))
    return runs


def find(key: tuple[object, ...]) -> Any:
    return _plans.get(key)


def keep(key: tuple[object, ...], value: object) -> None:
    """The oldest make room."""
    keys = list(_plans)
    surplus = sum(map(len, keys)) - _WORDS_KEPT
    for old in keys:
        if surplus <= 0 and len(_plans) < _PLANS_KEPT:
            break
        _plans.pop(old, None)
        surplus -= len(old)
    _plans[key] = value
