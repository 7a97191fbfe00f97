"""A *pack* is a few neighbouring elements that one work-item of a GPU moves in one request.

A request for a single 16-bit element takes as long as one for 16 bytes, and its index as many instructions.
"""

from collections.abc import Sequence
from dataclasses import replace

from litenn.compiler.codegen import helpers, templates
from litenn.compiler.codegen.expressions import Code, Expression, Variable, code, parts
from litenn.compiler.codegen.statements import Assign, Branch, Declare, Effect, Loop, Statement, Verbatim

# Of a buffer, the aligned place at which a pack starts, and the counter within the pack.
LOAD, STORE = "{0}[{1} + {2}]", "{0}[{1} + {2}] = {3}"

_BITS = {"uchar": 8, "ushort": 16, "int": 32, "uint": 32, "float": 32}


def in_whole_packs(loop: Loop, size: int) -> list[Statement]:
    """The loop over a pack, after all that is the same for its elements, and between its loads and stores."""
    packer = _Packer(loop, size)
    before = packer.shared_part(loop.body)
    moved = set(map(id, before))
    body = [packer.into_array(each) for each in loop.body if id(each) not in moved]
    unrolled = [Verbatim([], "#pragma unroll"), replace(loop, body=body)]
    return [*packer.arrays, *before, *unrolled, *packer.stores]


def moving_function(way: str, c_type: str, size: int) -> str:
    """The name of the function that does a "load" or a "store" of one pack."""
    values = {"way": way, "type": c_type, "size": size, "bits": _BITS[c_type]}
    return helpers.define(templates.render("compiler/codegen/move_pack.cl", **values))


class _Packer:
    def __init__(self, loop: Loop, size: int) -> None:
        self._counter, self._size = loop.counter, size
        self._varying = {loop.counter, *(next(x.reads()) for x in loop.walk() if isinstance(x, Assign))}
        self.arrays: list[Statement] = []
        self.stores: list[Statement] = []

    def shared_part(self, statements: Sequence[Statement]) -> list[Statement]:
        """The values that do not depend on the counter, and the loads of packs, under their conditions."""
        shared: list[Statement] = []
        is_shared_branch = False
        for statement in statements:
            if isinstance(statement, Branch):
                is_shared_branch = (
                    is_shared_branch if statement.is_else else self._is_same(*statement.operands)
                )
                if is_shared_branch:  # the loop still needs its own copy of what the branch declares
                    shared.append(
                        replace(statement, body=[replace(x) for x in self.shared_part(statement.body)])
                    )
            elif isinstance(statement, Declare):
                if statement.is_constant and self._is_same(*statement.operands):
                    shared.append(statement)
                else:
                    self._varying.add(statement.variable)
                    shared += self._load(statement)
        return _without_idle_branches(shared)

    def into_array(self, statement: Statement) -> Statement:
        match statement.operands:
            case [Code(template, (Variable() as buffer, start, _, value))] if template == STORE:
                if array := self._array_for(buffer, start):
                    self.stores.append(self._move("store", array, buffer, start))
                    return Assign([code("{0}[{1}]", array, self._counter), value])
        return statement

    def _load(self, statement: Declare) -> list[Statement]:
        match statement.operands:
            case [Code(template, (Variable() as buffer, start, _), c_type)] if template == LOAD:
                if array := self._array_for(buffer, start):
                    statement.operands = [code("{0}[{1}]", array, self._counter, type=c_type)]
                    return [self._move("load", array, buffer, start)]
        return []

    def _is_same(self, *values: Expression) -> bool:
        return not any(
            x in self._varying for value in values for x in parts(value) if isinstance(x, Variable)
        )

    def _array_for(self, buffer: Variable, start: Expression) -> Variable | None:
        if not self._is_same(start) or self._size * _BITS[buffer.type] < 32:
            return None
        array = Variable("pack", buffer.type, owner=buffer)
        self.arrays.append(Declare([], array, is_constant=False, length=self._size))
        return array

    def _move(self, way: str, array: Variable, buffer: Variable, start: Expression) -> Statement:
        function = moving_function(way, buffer.type, self._size)
        return Effect([code(f"{function}({{0}}, &{{1}}[{{2}}])", array, buffer, start)])


def _without_idle_branches(statements: Sequence[Statement]) -> list[Statement]:
    kept: list[Statement] = []
    for statement in reversed(statements):
        has_else = bool(kept) and isinstance(kept[-1], Branch) and kept[-1].is_else
        if not isinstance(statement, Branch) or has_else or any(type(x) is Effect for x in statement.walk()):
            kept.append(statement)
    return kept[::-1]
