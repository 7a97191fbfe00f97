"""Finds the executable of a program that has been compiled before, but perhaps with other numbers in it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from litenn.compiler.build import Options
from litenn.compiler.description import Site
from litenn.compiler.literals import SizeHistory
from litenn.graph import Node, Program
from litenn.runtime.binding import Executable, executable

_PLANS_KEPT = 64

Bound = tuple[Executable, dict[Node, int], list[Any]]
"""With the buffer of each output, and the numbers that it takes after the program's own."""


class Executables:
    """Those of one jitted function. A constant that has changed once is passed as a number from then on."""

    def __init__(self) -> None:
        self._history = SizeHistory()
        # By form, the last used last. Among its literals, None is a constant that it takes as a number.
        self._built: dict[tuple[object, ...], tuple[Executable, list[object]]] = {}

    def get(self, program: Program, sites: Mapping[Node, Site], is_free: bool) -> Bound:
        if is_free:  # its expressions are those of one trace
            return _bound(executable(program, Options(self._history, sites=sites)), program, [])
        device, constants = program.outputs[0].device, program.literals
        key, literals = (device, device.traits, *program.form), list(constants.values())
        built, before = self._built.pop(key, (None, literals))
        literals = [old if old == new else None for old, new in zip(before, literals)]
        if passed := [node for node, literal in zip(constants, literals) if literal is None]:
            program = replace(program, numbers=[*program.numbers, *passed])
        if built is None or before != literals:
            built = executable(program, Options(self._history, sites=sites))
        self._built[key] = built, literals
        if len(self._built) > _PLANS_KEPT:
            del self._built[next(iter(self._built))]
        return _bound(built, program, passed)


def _bound(built: Executable, program: Program, passed: list[Node]) -> Bound:
    return built, {program.nodes[at]: slot for at, slot in built.results.items()}, [x.value for x in passed]
