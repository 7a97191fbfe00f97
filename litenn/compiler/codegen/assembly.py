"""Puts a kernel's text together, with just the parameters, macros and helpers that its body uses."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from litenn.backend import macros
from litenn.backend.programs import Source
from litenn.compiler.codegen import helpers
from litenn.compiler.codegen.expressions import Code, Variable, parts, words_in
from litenn.compiler.codegen.printing import Printer
from litenn.compiler.codegen.statements import Statement, Verbatim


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

    def source(
        self, name: str, comment: str, parameters: dict[Variable, str], group_size: int, texts: list[str]
    ) -> Source:
        """`parameters` come with their types. `texts` are those of the plan's kernels of this `name`."""
        printer = Printer([*self._words, *(each.label for each in parameters if each.is_fixed)])
        signature = ",\n".join(f"    {kind} {printer.declare(each)}" for each, kind in parameters.items())
        defines = self._defines + [
            macros.define_strided_accessor(printer.declare(macro), axes, strides)
            for macro, axes, strides in self._accessors
        ]
        attribute = f"__kernel __attribute__((reqd_work_group_size({group_size}, 1, 1)))"
        head = "\n".join([*(f"// {line}" for line in comment.splitlines()), *defines, attribute])
        body = "\n".join(f"    {line}".rstrip() for line in printer.lines(self._body))
        rest = f"(\n{signature}\n) {{\n{body}\n}}"
        if head + rest not in texts:
            texts.append(head + rest)
        name = f"{name}_v{texts.index(head + rest) + 1}".removesuffix("_v1")
        defined = tuple(map(_macro_name, defines + self._inner_defines))
        return Source(name, f"{head}\nvoid {name}{rest}", helpers.needed_by(self._words), macros=defined)


def _macro_name(define: str) -> str:
    return words_in(define)[1]
