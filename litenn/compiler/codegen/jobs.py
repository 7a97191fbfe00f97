"""Joins jobs into one kernel. Each is a function, and equal jobs share theirs."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from litenn.compiler.codegen import local_memory
from litenn.compiler.codegen.drafts import Blank, Draft, Operand, Parameter, Special
from litenn.compiler.codegen.expressions import Variable, code, words_in
from litenn.compiler.codegen.printing import free_name
from litenn.graph import INT32, is_free, lifted

_PLACE = [Variable(name, is_fixed=True) for name in ("group_in_launch", "first_group")]
GROUP_IN_JOB = code("{0} - {1}", *_PLACE)


def can_be_job(draft: Draft) -> bool:
    """Not if it declares local memory by itself, has attributes or many launches, or its work-groups wait."""
    lines = map(str.strip, _as_job(draft).body.splitlines())
    declares = any(line.startswith("__local ") and "=" not in line for line in lines)
    is_plain = not (declares or draft.attributes) and draft.launches is None
    return is_plain and Special.COUNTERS not in draft.operands


def joined(name: str, title: str, jobs: Sequence[Draft], are_fixed: Sequence[bool] = ()) -> Draft:
    """Independent jobs. The kernel hands literal sizes to those that `are_fixed`, as updates are."""
    caller = Caller(jobs, ["group"])
    # PoCL 7 crashes if each condition calls `get_group_id`, and can if the last job has a condition.
    lines = ["const int group = get_group_id(0);", *caller.branches(jobs, are_fixed)]
    comment = f"{title}\n{len(jobs)} independent jobs share this launch. Each owns a range of work-groups."
    return caller.kernel(name, comment, "\n".join(lines), sum(job.groups for job in jobs))


class Caller:
    """A kernel that calls jobs: their functions, its parameters, and the branches that hand them on.

    If they `are_ordered`, one job may write what another reads.
    """

    def __init__(self, jobs: Sequence[Draft], own_names: Iterable[str], are_ordered: bool = False) -> None:
        self.group_size = max(job.group_size for job in jobs)
        self._are_ordered, self._uses = are_ordered, Counter(map(_key, jobs))
        self._functions: dict[object, Draft] = {}
        self._taken = {*own_names, "local_memory"}
        for job in jobs:
            if _key(job) not in self._functions:
                self._functions[_key(job)] = job._replace(name=self._free(job.name))
        self._parameters: dict[tuple[Operand, bool], Parameter] = {}
        self._blanks: list[Blank] = []

    def branches(self, jobs: Sequence[Draft], are_fixed: Sequence[bool] = ()) -> list[str]:
        """The lines that call the one of `jobs` that `group` falls into."""
        lines, first_group, groups, are_fixed = [], "0", 0, are_fixed or [False] * len(jobs)
        for position, (job, is_fixed) in enumerate(zip(jobs, are_fixed)):
            call = self._call(job, first_group, is_fixed)
            if len(jobs) == 1:
                return call
            groups, condition = groups + job.groups, ""
            if position < len(jobs) - 1:
                is_literal = all(are_fixed[: position + 1]) and not is_free(groups)
                first_group = str(groups) if is_literal else self.argument("job_end", groups)
                condition = f"if (group < {first_group}) "
            lines += [f"{'} else ' * bool(position)}{condition}{{", *(f"    {line}" for line in call)]
        return [*lines, "}"]

    def kernel(self, name: str, comment: str, body: str, groups: int) -> Draft:
        own = self._functions.values()
        builtins = {word for job in own for word in words_in(job.body) if word not in job.variables}
        functions = [self._function(job, self._uses[key] > 1) for key, job in self._functions.items()]
        body = "\n".join((*local_memory.room_for([job.local_arrays for job in own]), body))
        return Draft(
            name=name,
            comment=comment,
            preamble=(*(f"\n{each}" for each in functions), ""),
            parameters=tuple(self._parameters.values()),
            operands=tuple(operand for operand, _ in self._parameters),
            blanks=tuple(self._blanks),
            body=textwrap.indent(body, "    "),
            groups=groups,
            group_size=self.group_size,
            helpers=tuple(dict.fromkeys(helper for job in own for helper in job.helpers)),
            variables=frozenset(self._taken).union(*(job.variables for job in own)) - builtins,
            functions=tuple(job.name for job in own),
        )

    def argument(self, label: str, value: int | np.generic) -> str:
        number = value if isinstance(value, np.generic) else lifted(np.int32, value)
        # Each call sets the free sizes anew. In a plain launch, sharing them would make one more kernel.
        is_shared = self._are_ordered and is_free(number)
        blank = next((x for x in self._blanks if x.value is number), None) if is_shared else None
        if blank is None:
            self._blanks.append(blank := Blank(self._free(label), number, is_argument=True))
        return f"${blank.name}"

    def operand(self, operand: Operand, parameter: Parameter) -> str:
        """The kernel's own name for it."""
        key = operand, parameter.is_pointer  # a fill takes its node both as a number and as a buffer
        if key not in self._parameters:
            kind = parameter.type
            if self._are_ordered and parameter.is_pointer:  # or a job might read a stale copy from a cache
                kind = kind.replace("const ", "").removesuffix(" restrict")
            self._parameters[key] = Parameter(kind, self._free(parameter.name))
        return self._parameters[key].name

    def _call(self, job: Draft, first_group: str, is_fixed: bool) -> list[str]:
        arguments = ["group", first_group, *["local_memory"] * bool(job.local_arrays)]
        arguments += [self.operand(*each) for each in zip(job.operands, job.parameters)]
        arguments += [
            str(x.value)
            if is_fixed and x.value.dtype == INT32 and not is_free(x.value)
            else self.argument(x.name, x.value)
            for x in job.arguments
        ]
        call = f"{self._functions[_key(job)].name}({', '.join(arguments)});"
        guard = f"if (get_local_id(0) < {job.group_size}) " * (job.group_size < self.group_size)
        return textwrap.wrap(guard + call, 100, subsequent_indent="    ")

    def _function(self, job: Draft, is_shared: bool) -> str:
        """An ordered job, or one that is called twice, is not inlined. It is compiled once, and alone."""
        leading = [Parameter("const int", each.label) for each in _PLACE]
        leading += [Parameter("__local uint4*", "local_memory")] * bool(job.local_arrays)
        if job.group_size < self.group_size:  # only on NVIDIA's cards
            own_barrier = f'asm volatile("bar.sync 1, {job.group_size};" ::: "memory")'
            define = f"#define barrier(fences) {own_barrier}  // for just the work-items that do this job"
            job = job._replace(preamble=(*job.preamble, define), macros=(*job.macros, "barrier"))
        attribute = "__attribute__((noinline)) " * (is_shared or self._are_ordered)
        text = _as_job(job).text(f"{attribute}static void {job.name}", leading)
        return "\n".join((text, *(f"#undef {macro}" for macro in job.macros)))

    def _free(self, label: str) -> str:
        self._taken.add(name := free_name(label, self._taken))
        return name


def _key(job: Draft) -> object:
    return job.form, job.literals


def _as_job(draft: Draft) -> Draft:
    """It is told which work-group it is, and where its local memory lies."""
    group = "({} - {})".format(*_PLACE)
    item = f"({group} * {draft.group_size} + get_local_id(0))" if draft.group_size > 1 else group
    changes = {"get_group_id(0)": group, "get_global_id(0)": item}
    for array, start in zip(draft.local_arrays, local_memory.first_bytes(draft.local_arrays)):
        changes[array.declaration] = array.as_pointer(start)
    body = draft.body
    for old, new in changes.items():
        body = body.replace(old, new)
    return draft._replace(body=body)
