"""Collects the parameters and macros of one kernel while its body is written."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from litenn.backend import macros
from litenn.backend.programs import Source
from litenn.backend.traits import Traits
from litenn.compiler.codegen.assembly import Accessor, Assembly
from litenn.compiler.codegen.body import Body
from litenn.compiler.codegen.expressions import Buffer, Expression, Variable, code
from litenn.compiler.codegen.index import Index
from litenn.compiler.codegen.naming import Roles
from litenn.compiler.codegen.printing import free_name
from litenn.compiler.codegen.statements import Branch, Statement, Verbatim
from litenn.compiler.codegen.tidy import tidied
from litenn.compiler.graph import CONSTANT, ELEMENT_TYPES, Node, Shape, literal


class Special(Enum):
    FAULT_REPORT = "the buffer in which kernels report a bad index or an overflow"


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

    in_memory: Container[Node]  # these have a buffer; other results stay in their kernel's registers
    overwrites: Mapping[Node, Node]  # results that take over the buffer of an input


class KernelWriter:
    """Knows what a kernel reads and writes. What a template refers to is given a `name`; all else has a role.

    With `specialize`, sizes are literals. Without, they are arguments, so that one build serves many shapes.
    """

    def __init__(
        self,
        traits: Traits,
        specialize: bool,
        storage: Storage,
        results: Sequence[Node],
        texts: dict[str, list[str]],
    ) -> None:
        self.traits = traits
        self.specialize = specialize
        self.storage = storage
        self.results = results  # of a `Kernel` op: its own, then those of ops fused into its stores
        self.name, self.title, self.roles = "", "", Roles()
        self._texts = texts  # of the plan's kernels so far, by name
        self._buffers: dict[Node, Buffer] = {}
        self._numbers: dict[Node, Variable] = {}
        self._arguments: dict[Variable, Argument] = {}  # whose values never change
        self._accessors: dict[tuple[Any, ...], Accessor] = {}
        self._written: set[Node] = set()
        self._macros: list[str] = []
        self._store: list[Statement] = []
        self._report = Buffer("fault_report")

    def draft(self) -> KernelWriter:
        """A writer for trying something out."""
        return KernelWriter(self.traits, self.specialize, self.storage, (), {})

    def input(self, node: Node, name: str = "", reader: Node | None = None) -> Buffer:
        """The parameter that holds `node.base`."""
        home = self.storage.overwrites.get(node.base, node.base)
        return self._buffer(home, name, name or self.roles.of_input(node.base, reader).removeprefix("new_"))

    def output(self, node: Node, name: str = "") -> Buffer:
        """The parameter that receives `node`."""
        home = self.storage.overwrites.get(node, node)
        self._written.add(home)
        return self._buffer(home, name, name or self.roles.of_output(home))

    def declare(self, node: Node, inputs: str, outputs: str) -> None:
        """Give a template's names, in order, to the inputs and results of a `Kernel` op."""
        for result, name in zip(self.results, outputs.split()):
            self.output(result, name)
        for operand, name in zip(node.inputs, inputs.split()):
            self.input(operand, name)

    def number(self, node: Node, reader: Node | None) -> Expression:
        """The value of a constant or of a number from the host."""
        role = self.roles.of_value(node, reader) or "number"
        if node.op is CONSTANT:
            return self._literal_or_argument(node.value, role)
        return self._numbers.setdefault(node, Variable(role, ELEMENT_TYPES[node.dtype].stored))

    def size(self, value: int, name: str) -> Variable | str:
        """A size, stride or offset: a literal, or an argument."""
        return self._literal_or_argument(np.int32(value), name)

    def argument(self, value: np.generic, name: str) -> Variable:
        """A number that is no part of the kernel's text."""
        label = free_name(name, {each.label for each in self._arguments})
        variable = Variable(label, ELEMENT_TYPES[value.dtype].stored, is_fixed=True)
        self._arguments[variable] = value
        return variable

    def fault_report(self) -> Buffer:
        self._arguments[self._report] = Special.FAULT_REPORT
        return self._report

    def define(self, *definitions: str, **constants: object) -> None:
        self._macros += [*definitions, *(f"#define {name} {value}" for name, value in constants.items())]

    def define_sizes(self, **sizes: int) -> None:
        """A macro in capitals for each `size`."""
        self.define(**{name.upper(): self.size(value, name) for name, value in sizes.items()})

    def place(self, buffer: Variable, index: Index) -> Expression:
        """Where `index` lies in `buffer`: through an accessor macro, if that takes any arithmetic."""
        variables = [axis.variable for axis, _ in index.terms]
        strides = [stride for _, stride in index.terms]
        place: Expression = variables[0] if variables else "0"
        if strides not in ([], [1]):
            key = (buffer, *strides)
            if key not in self._accessors:
                is_first = not any(other[0] is buffer for other in self._accessors)
                axes = [each.label for each in variables]
                self._accessors[key] = Accessor(
                    Variable("idx" if is_first else "view_idx", owner=buffer),
                    axes if len(set(axes)) == len(axes) else [f"i{axis}" for axis in range(len(axes))],
                    ["1" if step == 1 else self.size(step, f"{buffer.label}_stride") for step in strides],
                )
            slots = ", ".join(f"{{{position + 1}}}" for position in range(len(variables)))
            place = code(f"{{0}}({slots})", self._accessors[key].macro, *variables)
        if not index.offset:
            return place
        offset = self.size(abs(index.offset), f"{buffer.label}_offset")
        return code("{0} + {1}" if index.offset > 0 else "{0} - {1}", place, offset) if variables else offset

    def accessor(self, node: Node, name: str, axes: str, is_output: bool = False) -> None:
        """Take `node`, which may be any view, as the parameter `name`; `name_at(...)` is an element."""
        view, coordinates = node.view, ", ".join(axes)
        offset = f"{self.size(view.offset, f'{name}_offset')} + " if view.offset else ""
        (self.output if is_output else self.input)(node, name)
        self.define(
            macros.define_strided_accessor(f"{name}_idx", axes, view.strides),
            f"#define {name}_at({coordinates}) {name}[{offset}{name}_idx({coordinates})]",
        )

    def store(self, body: Body, index: Index) -> None:
        """Fill in a template's `FUSED_STORE`: take its `sum` through the ops fused after it, to `index`."""
        body.hold(self.results[0], Variable("sum", "float", is_fixed=True))
        body.compute_and_store(self.results, index)
        self._store = tidied(body.statements)
        if isinstance(self._store[0], Verbatim):  # a pragma must open a block
            self._store = [Branch([], body=self._store)]

    def finish(self, comment: str, body: str | list[Statement], groups: int, group_size: int) -> Call:
        """The kernel, for `groups` work-groups. Its `body` is statements, or a filled-in template."""
        statements = [Verbatim([], body, body=self._store)] if isinstance(body, str) else tidied(body)
        assembly = Assembly(statements, self._macros, self._accessors.values())
        buffers = sorted(self._buffers.items(), key=lambda item: item[0] not in self._written)
        every = {variable: node for node, variable in (*buffers, *self._numbers.items())} | self._arguments
        arguments = {variable: value for variable, value in every.items() if assembly.uses(variable)}
        types = {variable: self._parameter_type(variable, value) for variable, value in arguments.items()}
        comment, texts = f"{self.title}\n{comment}".strip(), self._texts.setdefault(self.name, [])
        source = assembly.source(self.name, comment, types, group_size, texts)
        by_value = frozenset(at for at, variable in enumerate(arguments) if not isinstance(variable, Buffer))
        return Call(source, tuple(arguments.values()), (groups * group_size,), (group_size,), by_value)

    def _literal_or_argument(self, value: np.generic, name: str) -> Variable | str:
        is_literal = self.specialize or len(self._arguments) >= self.traits.max_arguments // 4
        return literal(value) if is_literal else self.argument(value, name)

    def _buffer(self, node: Node, name: str, label: str) -> Buffer:
        buffer = self._buffers.setdefault(node, Buffer(label, ELEMENT_TYPES[node.dtype].stored, bool(name)))
        if name and buffer.label != name:  # one buffer holds two of a template's arrays
            self.define(**{name: buffer})
        return buffer

    def _parameter_type(self, variable: Variable, value: Argument) -> str:
        if not isinstance(variable, Buffer):
            return f"const {variable.type}"
        is_written = value in self._written or value is Special.FAULT_REPORT
        return f"__global {'const ' * (not is_written)}{variable.type}* restrict"
