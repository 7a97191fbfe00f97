"""Collects the parameters and macros of one kernel while its body is written."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

from litenn.backend import macros
from litenn.backend.device import COUNTERS
from litenn.backend.traits import Traits
from litenn.compiler.codegen import helpers
from litenn.compiler.codegen.assembly import Accessor, Assembly
from litenn.compiler.codegen.blanks import BlankWriter
from litenn.compiler.codegen.drafts import Draft, Special
from litenn.compiler.codegen.expressions import Buffer, Expression, Variable, code
from litenn.compiler.codegen.index import Index
from litenn.compiler.codegen.local_memory import LocalArray
from litenn.compiler.codegen.naming import Roles
from litenn.compiler.codegen.statements import Statement, Verbatim
from litenn.compiler.codegen.tidy import tidied
from litenn.graph import CONSTANT, ELEMENT_TYPES, NARROW_TYPES, DType, Node, is_free, widened_type


class Storage(NamedTuple):
    """Where a plan keeps its values."""

    in_memory: Container[Node]  # these have a buffer; other results stay in their kernel's registers
    overwrites: Mapping[Node, Node]  # results that take over the buffer of an input


class Setting(NamedTuple):
    """What the kernels of a plan have in common."""

    traits: Traits
    specialize: bool  # whether the plan will run often enough to be worth kernels for just its sizes
    storage: Storage


class KernelWriter(BlankWriter):
    """Knows what a kernel reads and writes. What a template refers to has a `name`; all else has a role."""

    def __init__(
        self, setting: Setting, results: Sequence[Node], name: str, title: str, roles: Roles
    ) -> None:
        super().__init__(setting.specialize)
        self.traits, self.storage = setting.traits, setting.storage
        self.results = results  # of a `Kernel` op: its own, then those of the ops in its epilogue
        self.name, self.title, self.roles = name, title, roles
        self.held_floats, self.attributes = 0, ""
        self.small_stride = 4  # a compiler that knows such a stride can still load vectors
        self._buffers: dict[Node, Buffer] = {}
        self._others: dict[Variable, Node | Special] = {}  # further parameters
        self._numbers: dict[Node, Variable] = {}
        self._accessors: dict[tuple[Any, ...], Accessor] = {}
        self._written: set[Node] = set()
        self._macros: list[str] = []
        self.epilogue: list[Statement] = []
        self._report = Buffer("fault_report")
        self._local_arrays: list[LocalArray] = []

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

    def slot(self, node: Node, name: str) -> Buffer:
        """Like `input`, but a parameter of its own even if another holds the same buffer."""
        buffer = Buffer(name, ELEMENT_TYPES[node.dtype].stored, is_fixed=True)
        self._others[buffer] = self.storage.overwrites.get(node.base, node.base)
        return buffer

    def number(self, node: Node, reader: Node | None) -> Expression:
        """The value of a constant or of a number from the host."""
        role = self.roles.of_value(node, reader) or "number"
        if node.op is CONSTANT:
            return self._constant_for(node, reader, role)
        c_type = ELEMENT_TYPES[widened_type(node.dtype)].stored
        variable = self._numbers.setdefault(node, Variable(role, c_type))
        self._others[variable] = node
        return variable

    def decoded(self, dtype: DType, stored: str) -> str:
        """The text for the value of an element, given that for how it is `stored`."""
        is_narrow = dtype in NARROW_TYPES
        return f"{helpers.best_for(self.traits, f'from_{dtype.name}')}({stored})" if is_narrow else stored

    def plus_offset(self, offset: int, array: str) -> str:
        return f" + {self.offset(offset, array)}" if offset else ""

    def fault_report(self) -> Buffer:
        self._others[self._report] = Special.FAULT_REPORT
        return self._report

    def declare_counters(self) -> None:
        """Give a template `counters`, which it finds and must leave at zero, but for that at `TIME_OUTS`."""
        self.define(TIME_OUTS=COUNTERS)
        self._others[Buffer("counters", "int", is_fixed=True)] = Special.COUNTERS

    def local_array(self, c_type: str, name: str, *shape: int, alignment: int = 0) -> str:
        """The line that declares it. A kernel that declares all its arrays so can share a launch."""
        self._local_arrays.append(LocalArray(c_type, name, shape, alignment))
        return self._local_arrays[-1].declaration

    def define(self, *definitions: str, **constants: object) -> None:
        self._macros += [*definitions, *(f"#define {name} {value}" for name, value in constants.items())]

    def define_each(self, kind: Callable[[int, str], object], **sizes: int) -> None:
        """A macro in capitals for each size. Their `kind` is `argument`, `constant` or `size`."""
        self.define(**{name.upper(): kind(value, name) for name, value in sizes.items()})

    def define_flat_accessor(self, name: str, sizes: Sequence[int], strides: Sequence[int]) -> None:
        """`name(i)` is where the i-th element of a view lies."""
        inner = [str(self.constant(size, f"{name}_size{axis}")) for axis, size in enumerate(sizes) if axis]
        steps = self.strides(strides, name)
        self.define(macros.define_flat_accessor(name, "i", ["", *inner][: len(sizes)], steps))

    def strides(self, strides: Sequence[int], name: str, are_free: bool = False) -> list[Variable | str]:
        """Free ones, and all on a CPU, are arguments from the start, unless they are small."""
        large = self.argument if are_free or self.traits.is_cpu else self.constant
        kinds = [
            large if is_free(step) or abs(step) > self.small_stride else self.constant for step in strides
        ]
        return [kind(step, f"{name}_stride{axis}") for axis, (kind, step) in enumerate(zip(kinds, strides))]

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
                    self.strides(strides, buffer.label, not self.specialize),
                )
            slots = ", ".join(f"{{{position + 1}}}" for position in range(len(variables)))
            place = code(f"{{0}}({slots})", self._accessors[key].macro, *variables)
        if not index.offset:
            return place
        if index.offset > index.highest - index.lowest:  # another slice, rather than a neighbour
            offset: Expression = self.offset(index.offset, buffer.label)
        else:
            offset = self.size(abs(index.offset), f"{buffer.label}_shift")
        return code("{0} + {1}" if index.offset > 0 else "{0} - {1}", place, offset) if variables else offset

    def accessor(
        self, node: Node, name: str, axes: str, is_output: bool = False, are_free: bool = True
    ) -> None:
        """Take `node`, which may be any view, as the parameter `name`; `name_at(...)` is an element."""
        (self.output if is_output else self.input)(node, name)
        coordinates, offset = ", ".join(axes), self.plus_offset(node.view.offset, name)
        strides = self.strides(node.view.strides, name, are_free)
        self.define(
            macros.define_strided_accessor(f"{name}_idx", axes, strides),
            f"#define {name}_at({coordinates}) {name}[{name}_idx({coordinates}){offset}]",
        )

    def finish(self, comment: str, body: str | list[Statement], groups: int, group_size: int) -> Draft:
        """The kernel, for `groups` work-groups. Its `body` is statements, or a filled-in template."""
        statements = [Verbatim([], body, body=self.epilogue)] if isinstance(body, str) else tidied(body)
        assembly = Assembly(statements, self._macros, self._accessors.values())
        buffers = sorted(self._buffers.items(), key=lambda item: item[0] not in self._written)
        others = sorted(self._others.items(), key=lambda item: not isinstance(item[0], Buffer))
        every = {variable: node for node, variable in buffers} | dict(others)
        operands = {
            x: (self._parameter_type(x, value), value) for x, value in every.items() if assembly.uses(x)
        }
        blanks = [blank for variable, blank in self._blanks.items() if assembly.uses(variable)]
        draft = assembly.draft(operands, blanks, group_size)
        return draft._replace(
            name=self.name,
            comment=f"{self.title}\n{comment}".strip(),
            groups=groups,
            held_floats=self.held_floats,
            attributes=self.attributes,
            local_arrays=tuple(self._local_arrays),
        )

    def _buffer(self, node: Node, name: str, label: str) -> Buffer:
        buffer = self._buffers.setdefault(node, Buffer(label, ELEMENT_TYPES[node.dtype].stored, bool(name)))
        buffer.key = buffer.key or f"buffer{len(self._buffers)}"
        if name and buffer.label != name:  # one buffer holds two of a template's arrays
            self.define(**{name: buffer})
        return buffer

    def _parameter_type(self, variable: Variable, value: Node | Special) -> str:
        if not isinstance(variable, Buffer):
            return f"const {variable.type}"
        is_written = value in self._written or isinstance(value, Special)
        return f"__global {'const ' * (not is_written)}{variable.type}* restrict"
