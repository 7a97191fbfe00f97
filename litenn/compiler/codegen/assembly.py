"""Puts a kernel's text together, with just the parameters, macros and helpers that its body uses."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from litenn.backend import macros
from litenn.backend.source import fingerprint
from litenn.compiler.codegen import helpers
from litenn.compiler.codegen.drafts import Blank, Draft, Parameter, Special
from litenn.compiler.codegen.expressions import Code, Variable, parts, words_in
from litenn.compiler.codegen.printing import Printer
from litenn.compiler.codegen.statements import Statement, Verbatim
from litenn.compiler.graph import Node


class Accessor(NamedTuple):
    macro: Variable
    axes: list[str]
    strides: list[Variable | str]


class Assembly:
    def __init__(
        self, body: Sequence[Statement], defines: Sequence[str], accessors: Iterable[Accessor]
    ) -> None:
        statements = [each for statement in body for each in statement.walk()]
        values = [
            each for statement in statements for operand in statement.operands for each in parts(operand)
        ]
        verbatim = [each.text for each in statements if isinstance(each, Verbatim)]
        templates = dict.fromkeys(each.template for each in values if isinstance(each, Code))
        self._body = body
        self._words = {word: None for text in (*verbatim, *templates) for word in words_in(text)}
        self._variables = {each for each in values if isinstance(each, Variable)}
        self._accessors = [each for each in accessors if each.macro in self._variables]
        self._variables |= {x for each in self._accessors for x in each.strides if isinstance(x, Variable)}
        self._inner_defines = [x for text in verbatim for x in text.splitlines() if x.startswith("#define")]
        self._defines: list[str] = []
        for define in reversed(defines):  # a macro may use those before it
            if _macro_name(define) in self._words:
                self._words |= dict.fromkeys(words_in(define))
                self._defines.insert(0, define)

    def uses(self, variable: Variable) -> bool:
        return variable in self._variables or (variable.is_fixed and variable.label in self._words)

    def draft(
        self,
        operands: Mapping[Variable, tuple[str, Node | Special]],
        blanks: Sequence[Blank],
        group_size: int,
    ) -> Draft:
        """With no name, comment or work-groups yet. `operands` come with the types of their parameters."""
        fixed = [each.label for each in self._variables | operands.keys() if each.is_fixed]
        printer = Printer([*self._words, *fixed])
        parameters = tuple(Parameter(kind, printer.declare(each)) for each, (kind, _) in operands.items())
        defines = self._defines + [
            macros.define_strided_accessor(printer.declare(macro), axes, strides)
            for macro, axes, strides in self._accessors
        ]
        body = "\n".join(f"    {line}".rstrip() for line in printer.lines(self._body))
        variables = frozenset((*printer.given, *(each.name for each in blanks)))
        signature = [f"{kind} {name}" for kind, name in (*parameters, *(each.parameter for each in blanks))]
        kinds = str([group_size, *(each.is_argument for each in blanks)])
        return Draft(
            "",
            "",
            tuple(defines),
            parameters,
            tuple(operand for _, operand in operands.values()),
            tuple(blanks),
            body,
            0,
            group_size,
            helpers.needed_by(self._words),
            tuple(map(_macro_name, defines + self._inner_defines)),
            variables,
            fingerprint("\n".join((kinds, *signature, *defines, body)), variables),
        )


def _macro_name(define: str) -> str:
    return words_in(define)[1]
