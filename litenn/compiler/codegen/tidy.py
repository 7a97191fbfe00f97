"""Passes over statements, which make a kernel short and change no result."""

from collections import Counter
from collections.abc import Collection, Sequence

from litenn.compiler.codegen.expressions import Buffer, Code, Expression, Variable, form_of, parts, text_of
from litenn.compiler.codegen.statements import Assign, Branch, Declare, Effect, Loop, Statement, Verbatim

_LINE = 80  # characters of an expression, roughly
_SHORT = 28  # a value that has a role keeps its name if it is any longer
_NO_CONTRACTION = "#pragma OPENCL FP_CONTRACT OFF  // round a * b before adding to it, as unfused ops do"


def tidied(statements: Sequence[Statement]) -> list[Statement]:
    """Without the values that nothing reads, and with those that are read once inside their readers."""
    inliner = _Inliner()
    result = inliner.block(_without_unused(statements, Counter()))
    return [Verbatim([], _NO_CONTRACTION), *result] if inliner.has_product_in_sum else result


def hoisted(branch: Branch, guarded: Collection[Variable]) -> list[Statement]:
    """`branch`, after those of its values that do not depend on the `guarded` variables."""
    dependent, before, inside = set(guarded), [], []
    for statement in branch.body:
        if (
            isinstance(statement, Declare)
            and statement.is_constant
            and dependent.isdisjoint(statement.reads())
        ):
            before.append(statement)
        else:
            inside.append(statement)
            dependent.update([statement.variable] if isinstance(statement, Declare) else [])
    return [*before, Branch(branch.operands, body=inside)]


def _without_unused(statements: Sequence[Statement], uses: Counter[Variable]) -> list[Statement]:
    kept = []
    for statement in reversed(statements):
        if isinstance(statement, Declare):
            statement.uses = uses.pop(statement.variable, 0)
            if not statement.uses:
                continue
        statement.body = _without_unused(statement.body, uses)
        uses.update(statement.reads())
        kept.append(statement)
    return kept[::-1]


class _Inliner:
    """A value moves within its own block only, and never past a change to what it reads."""

    def __init__(self) -> None:
        self.has_product_in_sum = False

    def block(self, statements: Sequence[Statement]) -> list[Statement]:
        waiting: dict[Variable, Declare] = {}
        for statement in statements:
            if waiting and not isinstance(statement, Loop):
                self._reader, self._room = statement, _LINE - sum(map(_width, statement.operands))
                statement.operands = [self._filled(each, waiting, "", False) for each in statement.operands]
            statement.body = self.block(statement.body)
            if changes := [each for each in statement.walk() if isinstance(each, Assign | Effect)]:
                waiting = {name: each for name, each in waiting.items() if not _is_stale(each, changes)}
            if isinstance(statement, Declare) and statement.is_constant and statement.uses == 1:
                waiting[statement.variable] = statement
        return [each for each in statements if not isinstance(each, Declare) or each.uses]

    def _filled(
        self, operand: Expression, waiting: dict[Variable, Declare], template: str, is_conditional: bool
    ) -> Expression:
        """`operand`, which stands in `template`, with the values of the waiting variables that fit."""
        if isinstance(operand, Code):
            filled = list(operand.operands)
            for _, at, _, may_skip in form_of(operand.template).slots:
                filled[at] = self._filled(
                    operand.operands[at], waiting, operand.template, is_conditional or may_skip
                )
            return operand._replace(operands=tuple(filled))
        if not isinstance(operand, Variable) or not (declared := waiting.pop(operand, None)):
            return operand
        (value,) = declared.operands
        inner = [each for each in parts(value) if isinstance(each, Code)]
        growth = _width(value) - _width(operand)
        keeps_name = (
            declared.has_role and _width(value) > _SHORT and isinstance(self._reader, Declare | Branch)
        )
        has_its_type = bool(inner) and inner[0].type == operand.type
        fits = has_its_type and growth <= self._room and not keeps_name
        if not (self._takes_whole(operand) or fits) or (is_conditional and not all(map(_is_free, inner))):
            return operand
        self._room, declared.uses = self._room - growth, 0
        is_product = any(each.type == "float" and " * " in each.template for each in inner)
        self.has_product_in_sum |= is_product and (" + " in template or " - " in template)
        return value

    def _takes_whole(self, variable: Variable) -> bool:
        """Whether the statement at hand only puts `variable` into another place of the same type."""
        match self._reader:
            case Declare([value], other):
                return value is variable and other.type == variable.type
            case Effect([Code(_, operands)]):
                return operands[-1] is variable
        return False


def _is_stale(declared: Declare, changes: Sequence[Statement]) -> bool:
    """Any store counts for any load: a GPU is fastest if a work-item starts all its loads first."""
    changed = {next(each.reads()) for each in changes if isinstance(each, Assign)}
    has_stored = any(isinstance(each, Effect) for each in changes)
    return any(each in changed or (has_stored and isinstance(each, Buffer)) for each in declared.reads())


def _is_free(expression: Code) -> bool:
    """In one arm of `?:`, a load, call or division would become a branch, which is not vectorised."""
    return not any(each in expression.template for each in "[(/%")


def _width(expression: Expression) -> int:
    """All names count alike, so that code which differs only in them is laid out alike, and shared."""
    return len(text_of(expression, lambda _: "a_usual_name"))
