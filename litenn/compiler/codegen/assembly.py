"""Puts a kernel's text together, with just the parameters, macros and helpers that its body uses."""

import string
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from litenn.backend import macros
from litenn.backend.source import fingerprint
from litenn.compiler.codegen import helpers
from litenn.compiler.codegen.drafts import Blank, Draft, Parameter, Special
from litenn.compiler.codegen.expressions import Buffer, Code, Variable, parts, words_in
from litenn.compiler.codegen.printing import Printer
from litenn.compiler.codegen.statements import Statement, Verbatim
from litenn.graph import Node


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
        lines = (line.lstrip() for text in verbatim for line in text.splitlines())
        self._inner_defines = [line for line in lines if line.startswith("#define")]
        self._defines: list[str] = []
        for define in reversed(defines):  # a macro may use those before it
            if _macro_name(define) in self._words:
                self._words |= dict.fromkeys(words_in(define))
                self._defines.insert(0, define)

    def uses(self, variable: Variable) -> bool:
        return variable in self._variables or (
            (variable.is_fixed or isinstance(variable, Buffer)) and str(variable) in self._words
        )

    def draft(
        self,
        operands: Mapping[Variable, tuple[str, Node | Special]],
        blanks: Sequence[Blank],
        group_size: int,
    ) -> Draft:
        """With no name, comment or work-groups yet. `operands` come with the types of their parameters."""
        printer = Printer([*self._words, *(str(x) for x in self._variables | operands.keys() if x.is_fixed)])
        parameters = tuple(Parameter(kind, printer.declare(each)) for each, (kind, _) in operands.items())
        names = {each.name: printer.declare(Variable(each.name)) for each in blanks}  # that nothing hides
        blanks = [each._replace(name=names[each.name]) for each in blanks]

        final = {x.key: name for x, (_, name) in zip(operands, parameters) if isinstance(x, Buffer)}
        final |= {old: f"${new}" for old, new in names.items()}

        def renamed(text: str) -> str:
            return string.Template(text).safe_substitute(final)

        accessors = [
            macros.define_strided_accessor(printer.declare(macro), axes, strides)
            for macro, axes, strides in self._accessors
        ]
        defines = list(map(renamed, self._defines + accessors))
        body = renamed("\n".join(f"    {line}".rstrip() for line in printer.lines(self._body)))
        signature = [f"{kind} {name}" for kind, name in (*parameters, *(each.parameter for each in blanks))]
        kinds = str([group_size, *(each.is_argument for each in blanks)])
        return Draft(
            preamble=tuple(defines),
            parameters=parameters,
            operands=tuple(operand for _, operand in operands.values()),
            blanks=tuple(blanks),
            body=body,
            group_size=group_size,
            helpers=helpers.needed_by(self._words),
            macros=tuple(map(_macro_name, defines + self._inner_defines)),
            variables=frozenset(printer.given),
            form=fingerprint("\n".join((kinds, *signature, *defines, body)), printer.given),
        )


def _macro_name(define: str) -> str:
    return words_in(define)[1]
