"""Writes the kernel for each launch of a plan."""

from collections.abc import Callable, Sequence
from functools import partial

from litenn.compiler.codegen import jobs, naming
from litenn.compiler.codegen.drafts import Call, Draft, HostCall, Kernels
from litenn.compiler.codegen.fused import write_group
from litenn.compiler.codegen.memo import remembered
from litenn.compiler.codegen.writer import KernelWriter, Setting
from litenn.compiler.passes.fuse import Group
from litenn.graph import Node


class Emitter:
    def __init__(self, setting: Setting, settle: Callable[[Draft], Draft]) -> None:
        """`settle` decides which blanks of a draft become arguments."""
        self._setting, self._settle, self._kernels = setting, settle, Kernels(setting.traits)

    def emit(self, launch: Sequence[Group], results: Sequence[Node]) -> tuple[Call | HostCall, list[Draft]]:
        """The call, and the same work as jobs, if it can share a launch. `results` are a `Kernel` op's."""
        if len(launch) == 1:
            draft = self._draft(launch[0], results, is_job=False)
            if not isinstance(draft, Draft):
                return draft, []
            return self._kernels.call(draft), [draft]
        drafts = [each for group in launch if isinstance(each := self._draft(group, (), True), Draft)]
        are_fixed = [group.updates_state for group in launch]
        joined = jobs.joined(*self._name_and_title(launch), drafts, are_fixed)
        return self._kernels.call(joined), drafts

    def _draft(self, group: Group, results: Sequence[Node], is_job: bool) -> Draft | Call | HostCall:
        write = partial(self._write, group, results, is_job)
        draft = remembered(group, results, self._setting, is_job, write)
        return self._settle(draft) if isinstance(draft, Draft) else draft

    def _write(self, group: Group, results: Sequence[Node], is_job: bool) -> Draft | Call | HostCall:
        name, title = (naming.job_name(group), "") if is_job else self._name_and_title([group])
        roles = naming.Roles(is_one_op=len(naming.scopes_of(naming.steps([group]))) == 1)
        new_writer = partial(KernelWriter, self._setting, results, name, title, roles)
        if group.kernel is None:
            return write_group(group, new_writer, is_job)
        written: Draft | Call | HostCall = group.kernel.write(new_writer(), next(iter(group.members)))
        return written

    def _name_and_title(self, launch: Sequence[Group]) -> tuple[str, str]:
        if not self._setting.specialize and naming.op_names(launch) == ["copy"]:
            return "copy_kernel", "A copy or a fill."
        return naming.kernel_name(launch, self._setting.specialize), naming.title(launch)
