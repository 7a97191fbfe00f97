"""Collects the parameters and macros of one kernel while its body is written."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from litenn.backend import macros
from litenn.backend.programs import Source
from litenn.backend.traits import Traits
from litenn.compiler.codegen import helpers
from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.index import Index
from litenn.compiler.graph import C_TYPES, CONSTANT, Node, Shape, literal


class Special(Enum):
    INDEX_FAULT = "the buffer in which kernels report an index out of range"


Argument = Node | np.generic | Special


class Call(NamedTuple):
    """All that it takes to launch a kernel."""

    source: Source
    arguments: tuple[Argument, ...]
    global_size: Shape
    local_size: Shape | None
    by_value: frozenset[int] = frozenset()  # positions of nodes that are passed as numbers, not as buffers


class Storage(NamedTuple):
    """Where a plan keeps its values."""

    in_memory: frozenset[Node]  # these have a buffer; other results stay in their kernel's registers
    overwrites: Mapping[Node, Node]  # results that take over the buffer of an input


class KernelWriter:
    """Names what a kernel reads and writes, and wraps its body in a signature.

    With `specialize`, sizes are literals. Without, they are arguments, so that one build serves many shapes.
    """

    def __init__(
        self, traits: Traits, specialize: bool, storage: Storage, results: Sequence[Node] = ()
    ) -> None:
        self.traits = traits
        self.specialize = specialize
        self.storage = storage
        self.results = results  # of a `Kernel` op: its own, then those of ops fused into its stores
        self._buffers: dict[Node, str] = {}
        self._written: set[Node] = set()
        self._numbers: dict[Node, str] = {}
        self._sizes: dict[str, int] = {}
        self._accessors: dict[tuple[Any, ...], str] = {}
        self._macros: list[str] = []
        self._names: Counter[str] = Counter()
        self._reports_faults = False

    def draft(self) -> KernelWriter:
        """A writer for trying something out."""
        return KernelWriter(self.traits, self.specialize, self.storage)

    def input(self, node: Node, name: str | None = None) -> str:
        """The parameter that holds `node.base`."""
        return self._buffer(node.base, name, "in")

    def output(self, node: Node, name: str | None = None) -> str:
        """The parameter that receives `node`."""
        self._written.add(self.storage.overwrites.get(node, node))
        return self._buffer(node, name, "out")

    def number(self, node: Node) -> str:
        """The value of a constant or of a number from the host."""
        node = node.base
        if node.op is CONSTANT:
            return literal(node.value)
        if node not in self._numbers:
            self._numbers[node] = self._numbered("number")
        return self._numbers[node]

    def size(self, value: int, name: str) -> str:
        """A size, stride or offset: a literal, or the name of an argument."""
        if self.specialize or len(self._sizes) >= self.traits.max_arguments // 4:
            return str(value)
        return self.argument(value, name)

    def argument(self, value: int, name: str) -> str:
        """An int that is no part of the kernel's text."""
        unique = self._numbered(f"{name}_") if name in self._sizes else name
        self._sizes[unique] = value
        return unique

    def index_fault(self) -> str:
        self._reports_faults = True
        return "index_fault"

    def define(self, macro: str) -> None:
        self._macros.append(macro)

    def element(self, buffer: str, index: Index) -> str:
        """`buffer[...]` at `index`, through an accessor macro if that takes any arithmetic."""
        names = [variable.name for variable, _ in index.terms]
        strides = [stride for _, stride in index.terms]
        place = " + ".join(names)
        if strides not in ([], [1]):
            key = (buffer, *strides)
            if key not in self._accessors:
                is_first = not any(other[0] == buffer for other in self._accessors)
                name = self._accessors[key] = buffer if is_first else self._numbered(f"{buffer}_view")
                steps = [
                    1 if step == 1 else self.size(step, f"{name}_step{i}") for i, step in enumerate(strides)
                ]
                is_repeated = len(set(names)) < len(names)  # one variable can stand for two axes
                parameters = [f"i{axis}" for axis in range(len(names))] if is_repeated else names
                self.define(macros.define_strided_accessor(name, parameters, steps))
            place = f"{self._accessors[key]}_idx({', '.join(names)})"
        offset = self.size(index.offset, f"{buffer}_offset") if index.offset else ""
        return f"{buffer}[{' + '.join(filter(None, (place, offset))) or 0}]"

    def accessor(self, node: Node, name: str, axes: str) -> None:
        """Take `node`, which may be any view, as the parameter `name`; `name_at(...)` reads an element."""
        view = node.view
        offset = f"{self.size(view.offset, f'{name}_offset')} + " if view.offset else ""
        coordinates = ", ".join(axes)
        self.define(macros.define_strided_accessor(name, axes, view.strides))
        self.define(
            f"#define {name}_at({coordinates}) {self.input(node, name)}[{offset}{name}_idx({coordinates})]"
        )

    def store(self, body: Body, index: Index, value: str) -> None:
        """Write the code that takes one element of a `Kernel` op's result through the ops fused after it."""
        body.hold(self.results[0], value)
        body.compute_and_store(self.results, index)

    def finish(self, name: str, comment: str, body: str, groups: int, group_size: int) -> Call:
        """The kernel, for `groups` work-groups. Parameters and macros that `body` never uses are left out."""
        defined = _used_macros(self._macros, body)
        used = set(re.findall(r"\w+", "\n".join((*defined, body))))
        parameters = [parameter for parameter in self._parameters() if parameter[1] in used]
        signature = ",\n".join(f"    {declaration} {parameter}" for declaration, parameter, _ in parameters)
        text = "\n".join(
            (
                *(f"// {line}" for line in comment.splitlines()),
                *defined,
                f"__kernel __attribute__((reqd_work_group_size({group_size}, 1, 1)))",
                f"void {name}(\n{signature}\n) {{",
                *(f"    {line}".rstrip() for line in body.splitlines()),
                "}",
            )
        )
        numbers = set(self._numbers.values())
        return Call(
            Source(name, text, helpers.needed_by(text)),
            tuple(argument for _, _, argument in parameters),
            (groups * group_size,),
            (group_size,),
            frozenset(position for position, parameter in enumerate(parameters) if parameter[1] in numbers),
        )

    def _buffer(self, node: Node, name: str | None, prefix: str) -> str:
        home = self.storage.overwrites.get(node, node)
        if home not in self._buffers:
            is_state = home in self.storage.overwrites.values()
            self._buffers[home] = name or self._numbered("state" if is_state else prefix)
        return self._buffers[home]

    def _parameters(self) -> list[tuple[str, str, Argument]]:
        parameters: list[tuple[str, str, Argument]] = []
        for node, name in sorted(self._buffers.items(), key=lambda item: item[0] not in self._written):
            constness = "" if node in self._written else "const "
            parameters.append((f"__global {constness}{C_TYPES[node.dtype]}* restrict", name, node))
        if self._reports_faults:
            parameters.append(("__global int*", "index_fault", Special.INDEX_FAULT))
        parameters += [(f"const {C_TYPES[node.dtype]}", name, node) for node, name in self._numbers.items()]
        parameters += [("const int", name, np.int32(value)) for name, value in self._sizes.items()]
        return parameters

    def _numbered(self, prefix: str) -> str:
        self._names[prefix] += 1
        return f"{prefix}{self._names[prefix] - 1}"


def _used_macros(definitions: Sequence[str], body: str) -> list[str]:
    """The definitions that `body` needs. A macro may use those defined before it."""
    words = set(re.findall(r"\w+", body))
    used: list[str] = []
    for definition in reversed(definitions):
        _, name, *rest = re.findall(r"\w+", definition)
        if name in words:
            words.update(rest)
            used.insert(0, definition)
    return used
