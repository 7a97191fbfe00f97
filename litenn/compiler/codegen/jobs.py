"""Joins independent jobs into one kernel. Each is a function, and equal jobs share theirs."""

import textwrap
from collections import Counter
from collections.abc import Sequence

import numpy as np

from litenn.compiler.codegen.drafts import Blank, Draft, Parameter, Special
from litenn.compiler.codegen.expressions import Variable, code, words_in
from litenn.compiler.codegen.printing import free_name
from litenn.compiler.graph import INT32, Node

_PLACE = [Variable(name, is_fixed=True) for name in ("group_in_launch", "first_group")]
GROUP_IN_JOB = code("{0} - {1}", *_PLACE)


def local_array(c_type: str, size: int) -> str:
    return f"__local {c_type} local_{c_type}s[{size}];"


def joined(name: str, title: str, jobs: Sequence[Draft], are_fixed: Sequence[bool]) -> Draft:
    """The kernel hands literal sizes to the jobs that `are_fixed`, such as the updates of weights."""
    keys: list[object] = [(job.form, job.literals) for job in jobs]
    functions: dict[object, Draft] = {}
    for key, job in zip(keys, jobs):
        if key not in functions:
            functions[key] = job._replace(name=free_name(job.name, [x.name for x in functions.values()]))
    names, uses, size = tuple(each.name for each in functions.values()), Counter(keys), jobs[0].group_size

    caller = _Caller({*names, "group"})
    for key, job, is_fixed in zip(keys, jobs, are_fixed):
        caller.add(functions[key].name, job, is_fixed, is_last=job is jobs[-1])
    arrays = [local_array(each, size) for each in sorted({x for job in jobs for x in job.local_types})]
    # PoCL 7 crashes if each condition calls `get_group_id`, and can if the last job has a condition.
    lines = [*arrays, "const int group = get_group_id(0);", *caller.lines, "}"]
    own = functions.values()
    builtins = {word for job in own for word in words_in(job.body) if word not in job.variables}
    return Draft(
        name=name,
        comment=f"{title}\n{len(jobs)} independent jobs share this launch. Each owns a range of work-groups.",
        preamble=(*(f"\n{_function(job, uses[key] > 1)}" for key, job in functions.items()), ""),
        parameters=tuple(caller.parameters.values()),
        operands=tuple(operand for operand, _ in caller.parameters),
        blanks=tuple(caller.blanks),
        body=textwrap.indent("\n".join(lines), "    "),
        groups=caller.groups,
        group_size=size,
        helpers=tuple(dict.fromkeys(helper for job in own for helper in job.helpers)),
        variables=frozenset(caller.taken).union(*(job.variables for job in own)) - builtins,
        functions=names,
    )


def _function(job: Draft, is_shared: bool) -> str:
    """One that several jobs call is not inlined, so that it is compiled only once."""
    leading = [Parameter("const int", each.label) for each in _PLACE]
    leading += [Parameter(f"__local {each}*", f"local_{each}s") for each in sorted(job.local_types)]
    text = job.text(f"{'__attribute__((noinline)) ' * is_shared}static void {job.name}", leading)
    return "\n".join((text, *(f"#undef {macro}" for macro in job.macros)))


class _Caller:
    """The kernel's own part: its parameters, and a branch that hands them to each job."""

    def __init__(self, taken: set[str]) -> None:
        self.taken = taken
        self.parameters: dict[tuple[Node | Special, bool], Parameter] = {}
        self.blanks: list[Blank] = []
        self.lines: list[str] = []
        self.groups = 0
        self._first_group, self._are_all_fixed = "0", True

    def add(self, function: str, job: Draft, is_fixed: bool, is_last: bool) -> None:
        arguments = ["group", self._first_group, *(f"local_{each}s" for each in sorted(job.local_types))]
        arguments += [self._operand(*each) for each in zip(job.operands, job.parameters)]
        arguments += [
            self._number(x.name, x.value, is_fixed and x.value.dtype == INT32) for x in job.arguments
        ]
        self._are_all_fixed &= is_fixed
        self.groups += job.groups
        condition = ""
        if not is_last:
            self._first_group = self._number("job_end", np.int32(self.groups), self._are_all_fixed)
            condition = f"if (group < {self._first_group}) "
        self.lines.append(f"{'} else ' * bool(self.lines)}{condition}{{")
        call = f"{function}({', '.join(arguments)});"
        self.lines += textwrap.wrap(call, 106, initial_indent="    ", subsequent_indent="        ")

    def _operand(self, operand: Node | Special, parameter: Parameter) -> str:
        key = operand, parameter.is_pointer  # a fill takes its node both as a number and as a buffer
        if key not in self.parameters:
            self.parameters[key] = parameter._replace(name=self._free(parameter.name))
        return self.parameters[key].name

    def _number(self, label: str, value: np.generic, is_literal: bool) -> str:
        if is_literal:
            return str(value)
        self.blanks.append(Blank(self._free(label), value, is_argument=True))
        return f"${self.blanks[-1].name}"

    def _free(self, label: str) -> str:
        self.taken.add(name := free_name(label, self.taken))
        return name
