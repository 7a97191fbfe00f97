"""Joins independent jobs into one kernel. Each is a function, and equal jobs share theirs."""

import textwrap
from collections import Counter
from collections.abc import Sequence

import numpy as np

from litenn.compiler.codegen.drafts import Blank, Draft, Parameter, Special
from litenn.compiler.codegen.expressions import Variable, code
from litenn.compiler.codegen.printing import free_name
from litenn.compiler.graph import Node

_PLACE = [Variable(name, is_fixed=True) for name in ("group_in_launch", "first_group")]
GROUP_IN_JOB = code("{0} - {1}", *_PLACE)


def local_array(c_type: str, size: int) -> str:
    return f"__local {c_type} local_{c_type}s[{size}];"


def joined(name: str, title: str, jobs: Sequence[Draft]) -> Draft:
    keys: list[object] = [(job.form, *[each.is_argument or each.text for each in job.blanks]) for job in jobs]
    functions: dict[object, Draft] = {}
    for key, job in zip(keys, jobs):
        if key not in functions:
            functions[key] = job._replace(name=free_name(job.name, [x.name for x in functions.values()]))
    names, uses, size = tuple(each.name for each in functions.values()), Counter(keys), jobs[0].group_size

    caller = _Caller({*names, "group"})
    for key, job in zip(keys, jobs):
        caller.add(functions[key].name, job, is_last=job is jobs[-1])
    arrays = [local_array(each, size) for each in sorted({x for job in jobs for x in job.local_types})]
    # PoCL 7 crashes if each condition calls `get_group_id`, and can if the last job has a condition.
    lines = [*arrays, "const int group = get_group_id(0);", *caller.lines, "}"]
    return Draft(
        name,
        f"{title}\n{len(jobs)} independent jobs share this launch. Each owns a range of work-groups.",
        (*(f"\n{_function(job, uses[key] > 1)}" for key, job in functions.items()), ""),
        tuple(caller.parameters.values()),
        tuple(operand for operand, _ in caller.parameters),
        tuple(caller.blanks),
        textwrap.indent("\n".join(lines), "    "),
        caller.groups,
        size,
        tuple(dict.fromkeys(helper for job in functions.values() for helper in job.helpers)),
        (),
        frozenset(caller.taken).union(*(job.variables for job in functions.values())),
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
        self._first_group = "0"

    def add(self, function: str, job: Draft, is_last: bool) -> None:
        arguments = ["group", self._first_group, *(f"local_{each}s" for each in sorted(job.local_types))]
        arguments += [self._operand(*each) for each in zip(job.operands, job.parameters)]
        arguments += [self._number(each.name, each.value) for each in job.arguments]
        self.groups += job.groups
        condition = ""
        if not is_last:
            self._first_group = self._number("job_end", np.int32(self.groups))
            condition = f"if (group < {self._first_group}) "
        self.lines.append(f"{'} else ' * bool(self.lines)}{condition}{{")
        call = f"{function}({', '.join(arguments)});"
        self.lines += textwrap.wrap(call, 106, initial_indent="    ", subsequent_indent="        ")

    def _operand(self, operand: Node | Special, parameter: Parameter) -> str:
        key = operand, parameter.is_pointer  # a fill takes its node both as a number and as a buffer
        if key not in self.parameters:
            self.parameters[key] = parameter._replace(name=self._free(parameter.name))
        return self.parameters[key].name

    def _number(self, label: str, value: np.generic) -> str:
        self.blanks.append(Blank(self._free(label), value, is_argument=True))
        return f"${self.blanks[-1].name}"

    def _free(self, label: str) -> str:
        self.taken.add(name := free_name(label, self.taken))
        return name
