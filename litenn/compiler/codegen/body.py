"""Writes fused ops as statements, in which each value is computed once."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from litenn.backend.traits import Traits
from litenn.compiler.codegen import helpers, packs
from litenn.compiler.codegen.expressions import BlankVariable, Code, Expression, Variable, code
from litenn.compiler.codegen.index import Axis, Index
from litenn.compiler.codegen.statements import Assign, Branch, Declare, Effect, Loop, Statement, Verbatim
from litenn.compiler.codegen.tidy import hoisted
from litenn.compiler.codegen.writer import KernelWriter
from litenn.graph import (
    ARGUMENT,
    BOOL,
    CONSTANT,
    ELEMENT_TYPES,
    FLOAT_TYPES,
    NARROW_TYPES,
    UINT32,
    Check,
    Convert,
    DType,
    Formula,
    Inline,
    Node,
    Reducer,
    Shape,
    View,
    is_free,
)

_NEAR = 16  # at smaller strides, neighbouring work-items share cache lines, unless each has a pack
_CACHED = 1 << 14  # elements


class Body:
    """Code under construction. It computes `members` itself, and loads other values that are in memory."""

    def __init__(self, writer: KernelWriter, members: Collection[Node]) -> None:
        self.writer = writer
        self.members = members
        self.statements: list[Statement] = []  # of the block that is open
        self.cuts: dict[Axis, int] = {}  # loops that would need no division if split at this inner size
        self.axis_names: list[str] | None = None  # for its loops, if the op knows them
        self.aliases: dict[Index, Index] = {}  # sums of coordinates that one variable holds already
        self.pack: Axis | None = None  # counts through the pack at hand
        self.packed: set[Node] = set()  # the arrays that are moved in packs
        self.loads: list[Index] = []
        self.hinders_packs = False  # as a view does whose rows are no multiple of a pack
        self.is_real: Expression | None = None  # if some elements only fill a tile, and must raise no alarm
        self._known: dict[object, Expression] = {}
        self._held: dict[Node, Expression] = {}
        self._bits: dict[tuple[Expression, DType], Expression] = {}  # of the values that 16 bits hold exactly
        self._readers: list[Node] = []  # the op that is being emitted, after the one that reads it
        self._flags: dict[int, Variable] = {}  # for each fault, whether this work-item has met it

    def value(self, node: Node, index: Index, reader: Node | None = None) -> Expression:
        """The element of `node` at the flat `index`. By default, the `reader` is the op being emitted."""
        if node in self._held:
            return self._held[node]
        if node.op in (CONSTANT, ARGUMENT) and not self._is_loaded(node):
            return self.writer.number(node, reader or (self._readers[-1] if self._readers else None))
        if (node, index) not in self._known:
            outer, self._readers = self._readers, [reader] if reader else self._readers
            self._known[node, index] = self._compute(node, index)
            self._readers = outer
        return self._known[node, index]

    def finished(self) -> list[Statement]:
        """All its statements. Faults are reported last, as a loop with a report in it is not vectorised."""
        flags = [Declare(["0"], flag, is_constant=False) for flag in self._flags.values()]
        if flags:
            self.note(
                "// The first work-item to get here with a fault reports it, and the next host read raises."
            )
        for fault, flag in self._flags.items():
            report, number = self.writer.fault_report(), self.writer.argument(fault, "check")
            with self.branch(flag):
                self.effect(code("atomic_cmpxchg({0}, 0, {1})", report, number))
        return [*flags, *self.statements]

    def hold(self, node: Node, value: Expression) -> None:
        """Say that `value` is the one element of `node` that this work-item needs."""
        self._held[node] = value

    def release(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._held.pop(node, None)

    def rounded(self, node: Node, value: Expression, reader: Node | None = None) -> Expression:
        """What readers in this kernel see of a 16-bit node must be what those in other kernels will."""
        is_stored = node in self.writer.storage.in_memory
        if node.dtype not in NARROW_TYPES or not (is_stored or isinstance(node.op, Convert)):
            return value
        variable = self.variable_for(node, reader)
        bits = self._let(Variable(f"{variable.label}_bits", "ushort"), self.encoded(value, node.dtype))
        return self._decoded(variable, bits, node.dtype)

    def load(self, node: Node, index: Index, reader: Node | None) -> Expression:
        buffer, c_type = self.writer.input(node, reader=reader), ELEMENT_TYPES[node.dtype].computed
        variable, place = Variable("i", c_type, owner=buffer), self._place(node, buffer, index)
        self.loads.append(index)
        template = packs.LOAD if place[1:] else "{0}[{1}]"
        c_type = "ushort" if node.dtype in NARROW_TYPES else c_type
        return self.from_stored(variable, code(template, buffer, *place, type=c_type), node.dtype)

    def from_stored(self, variable: Variable, stored: Expression, dtype: DType) -> Expression:
        if dtype not in NARROW_TYPES:
            return self._let(variable, stored)
        bits = self._let(Variable("bits", "ushort", owner=variable.owner), stored)
        return self._decoded(variable, bits, dtype)

    def compute_and_store(self, nodes: Sequence[Node], index: Index) -> None:
        """All loads come before all stores, since a result may overwrite an input."""
        for node, value in [(node, self.value(node, index)) for node in nodes]:
            if node in self.writer.storage.in_memory and not isinstance(node.op, Check):
                buffer = self.writer.output(node)
                stored = self.encoded(value, node.dtype) if node.dtype in NARROW_TYPES else value
                place = self._place(node, buffer, index)
                self.effect(code(packs.STORE if place[1:] else "{0}[{1}] = {2}", buffer, *place, stored))

    def result(self, template: str, *operands: Expression | int) -> Expression:
        """The value of the op that is being emitted. Integers may be computed in a wider or unsigned type."""
        node, variable = self._readers[-1], self.variable_for(*self._readers[::-1])
        value = code(template, *operands, type=variable.type if node.dtype in (BOOL, *FLOAT_TYPES) else None)
        return self._let(variable, value, has_role=variable.label != getattr(node.op, "name", ""))

    def variable_for(self, node: Node, reader: Node | None = None) -> Variable:
        role = self.writer.roles.of_value(node, reader)
        return Variable(role or getattr(node.op, "name", ""), ELEMENT_TYPES[node.dtype].computed)

    def changing_result(self, *start: Expression) -> Variable:
        """A variable for the value of the op that is being emitted, which `assign` sets."""
        return self.declare(self.variable_for(*self._readers[::-1]), *start, is_constant=False)

    def let(self, label: str, value: Expression, c_type: str = "int") -> Expression:
        return self._let(Variable(label, c_type), value)

    def declare(
        self, variable: Variable, *value: Expression, is_constant: bool = True, length: int = 0
    ) -> Variable:
        self.statements.append(Declare(list(value), variable, is_constant, length, has_role=True))
        return variable

    def assign(self, target: Expression, value: Expression) -> None:
        self.statements.append(Assign([target, value]))

    def combine(self, total: Expression, reducer: Reducer, term: Expression, c_type: str) -> None:
        if self.writer.traits.loses_subtractions and (reducer.name, c_type) == ("sum", "float"):
            self.note("// Adding 0 keeps this compiler from subtracting, which it gets wrong.")
            term = code("{0} + 0.0f", term, type="float")
        self.assign(total, code(reducer.code, total, term, type=c_type))

    def effect(self, write: Expression) -> None:
        self.statements.append(Effect([write]))

    def note(self, text: str) -> None:
        """A comment or a pragma."""
        self.statements.append(Verbatim([], text))

    def loop(
        self, counter: Variable, start: Expression, end: Expression, step: int = 1, is_entered: bool = False
    ) -> AbstractContextManager[None]:
        return self._block(Loop([start, end], counter, step, is_entered))

    @contextmanager
    def each_in(self, pack: Axis) -> Iterator[None]:
        """A loop over a pack, which loads and stores it whole wherever an index allows that."""
        if pack.size == 1:
            yield
            return
        with self._block(loop := Loop(["0", str(pack.size)], pack.variable)):
            self.pack = pack
            yield
            self.pack = None
        if not self.writer.traits.is_cpu:  # whose compiler makes vectors of the loop by itself
            self.statements[-1:] = packs.in_whole_packs(loop, pack.size)

    def branch(self, *condition: Expression, is_else: bool = False) -> AbstractContextManager[None]:
        return self._block(Branch(list(condition), is_else))

    @contextmanager
    def guarded(self, condition: Expression, coordinates: Sequence[Expression]) -> Iterator[None]:
        """An `if` that keeps `coordinates` in range. Values that do not depend on them come before it.

        A compiler dares not move a load out of an `if`, and one that stays there keeps a loop from being
        vectorised.
        """
        with self._block(branch := Branch([condition])):
            yield
        self.statements[-1:] = hoisted(branch, [each for each in coordinates if isinstance(each, Variable)])

    def integer(self, index: Index) -> Expression:
        total: Expression = ""
        for axis, step in self.aliases.get(Index(index.terms), index).terms:
            term = code(
                "{0} * {1}", axis.variable, self.writer.constant(abs(step) if total else step, "step")
            )
            total = code("{0} + {1}" if step > 0 else "{0} - {1}", total, term) if total else term
        return (
            code(
                "{0} + {1}" if index.offset > 0 else "{0} - {1}",
                total,
                self.writer.constant(abs(index.offset), "shift"),
            )
            if total
            else self.writer.constant(index.offset, "place")
            if is_free(index.offset)
            else str(index.offset)
        )

    def index(self, value: Expression, size: int, label: str = "at") -> Index:
        """An index for `value`, which the caller knows to lie in [0, size)."""
        held = self.let(label, value)
        if isinstance(held, BlankVariable):
            held = self.declare(Variable(label), held)
        if isinstance(held, Variable):
            return Index.of([(Axis(held, size), 1)])
        return Index((), int(str(held)) if str(held).isdecimal() else 0)

    def clamped(self, index: Index, size: int) -> Index:
        """`index`, or else the last one below `size`."""
        return self.index(
            code("min({0}, {1})", self.integer(index), self.writer.size(size - 1, "last")), size
        )

    def unravel(self, index: Index, shape: Shape) -> list[Index]:
        """The coordinates of the flat `index` in an array of this shape."""
        if len(shape) > 1 and shape[0] == 1:  # which saves a division
            return [Index(), *self.unravel(index, shape[1:])]
        coordinates = []
        for size in shape[:0:-1]:
            index, coordinate = self._divide(index, size)
            coordinates.append(coordinate)
        return [index, *reversed(coordinates)][: len(shape)]

    def unsigned(self, template: str, dividend: Expression, *others: Expression | int) -> Expression:
        """A quotient or remainder of an int that is not negative. A GPU is quicker if it knows that."""
        if self.writer.traits.is_cpu:
            return code(template, dividend, *others)
        return code(template, code("(uint){0}", dividend, type="uint"), *others, type="uint")

    def _divide(self, index: Index, divisor: int) -> tuple[Index, Index]:
        """Quotient and remainder; at no cost at run time if the loops line up with `divisor`."""
        quotient, rest = index.split(divisor)
        if rest.highest < divisor:
            return quotient, rest
        if self.pack and self.pack in dict(rest.terms):
            count, within = self.pack.size, Index.of([(self.pack, 1)])
            if divisor % count == 0 and (which := self._which_pack(index)):
                quotient, remainder = self._divide(which, divisor // count)
                return quotient, Index.combine((remainder, within), (count, 1))
            self.hinders_packs = True
        for axis, stride in rest.terms:
            inner, misfit = divmod(divisor, abs(stride))
            if not misfit and inner < axis.size and axis.size % inner == 0:
                self.cuts.setdefault(axis, inner)
        dividend, size = self.integer(rest), self.writer.constant(divisor, "divisor")
        whole = f"{dividend.label.partition('_')[0]}_" if isinstance(dividend, Variable) else ""
        carry = self.index(
            self.unsigned("{0} / {1}", dividend, size), rest.highest // divisor + 1, f"{whole}outer"
        )
        remainder = self.index(self.unsigned("{0} % {1}", dividend, size), divisor, f"{whole}inner")
        return Index.combine((quotient, carry), (1, 1)), remainder

    @contextmanager
    def _block(self, statement: Statement) -> Iterator[None]:
        outer = self.statements, self._known
        self.statements.append(statement)
        self.statements, self._known = statement.body, self._known.copy()
        yield
        self.statements, self._known = outer

    def _let(self, variable: Variable, value: Expression, has_role: bool = False) -> Expression:
        if not isinstance(value, Code):
            return value
        if (variable.type, value) not in self._known:
            self._known[variable.type, value] = variable
            self.statements.append(Declare([value], variable, has_role=has_role))
        return self._known[variable.type, value]

    def _which_pack(self, index: Index) -> Index | None:
        """The number of the aligned pack that `index` goes through, if it does."""
        if self.pack is None:
            return None
        which, within = index.split(self.pack.size)
        return which if within == Index.of([(self.pack, 1)]) and which.terms else None

    def _place(self, node: Node, buffer: Variable, index: Index) -> tuple[Expression, ...]:
        """Where an element lies; or where its pack starts, and the counter within that."""
        if short := self.aliases.get(Index(index.terms)):
            index = short.shifted(index.offset)
        if self.pack and (which := self._which_pack(index)):
            self.packed.add(node)
            return self.writer.place(buffer, Index.combine([which], [self.pack.size])), self.pack.variable
        step = dict(index.terms).get(self.pack, 0) if self.pack else 0
        self.hinders_packs |= 1 < step < _NEAR and index.highest > _CACHED
        return (self.writer.place(buffer, index),)

    def _is_loaded(self, node: Node) -> bool:
        return node in self.writer.storage.in_memory and node not in self.members

    def _compute(self, node: Node, index: Index) -> Expression:
        op, reader = node.op, self._readers[-1] if self._readers else None
        if self._is_loaded(node):
            return self.load(node, index, reader)
        if isinstance(op, View):
            shape, strides, offset = op.merged()
            return self.value(node.base, Index.combine(self.unravel(index, shape), strides, offset))
        assert isinstance(op, Inline)
        self._readers = [*self._readers[-1:], node]
        if isinstance(op, Formula | Convert):
            template = _template(op, node.inputs[-1].dtype, self.writer.traits)
            value = self.result(template, *[self.value(x, index) for x in node.inputs])
        else:
            value = op.emit(self, node, index)
        for condition, fault in op.alarms:
            flag = self._flags.setdefault(fault, Variable(f"{op.name}_fails"))
            holds = code(condition, *[self.value(x, index) for x in node.inputs], value)
            holds = code("{0} && {1}", self.is_real, holds) if self.is_real else holds
            self.assign(flag, code("{0} | {1}", flag, holds))
        return self.rounded(node, value, reader)

    def encoded(self, value: Expression, dtype: DType) -> Expression:
        function = helpers.best_for(self.writer.traits, f"to_{dtype.name}")
        return self._bits.get((value, dtype)) or code(f"{function}({{0}})", value, type="ushort")

    def _decoded(self, variable: Variable, bits: Expression, dtype: DType) -> Expression:
        value = self._let(variable, code(self.writer.decoded(dtype, "{0}"), bits, type="float"))
        self._bits[value, dtype] = bits
        return value


def _template(op: Formula | Convert, dtype: DType, traits: Traits) -> str:
    """The C text of an element-wise op whose last operand has this type."""
    if isinstance(op, Convert):
        target = ELEMENT_TYPES[op.dtype]
        return target.from_float if dtype in FLOAT_TYPES else target.from_integer
    own = (
        (dtype == BOOL and op.bool_code)
        or (dtype == UINT32 and op.uint32_code)
        or (dtype not in FLOAT_TYPES and op.integer_code)
        or (traits.loses_subtractions and not traits.is_cpu and op.intel_cpu_code)
        or op.code
    )
    start, *rest = str(own).split("$")
    calls = (each.partition("(") for each in rest)
    return start + "".join(f"{helpers.best_for(traits, name)}({after}" for name, _, after in calls)
