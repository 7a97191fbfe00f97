"""Carries a bad index or an overflow from the kernel that finds it to the next host read that it concerns."""

import threading
import weakref
from collections.abc import Callable, Iterable

import numpy as np

from litenn.backend.copies import Copies
from litenn.backend.memory import Block, Buffer

Explain = Callable[[int, int], Exception]  # makes the error, given the value at fault and its limit

_explanations: list[Explain] = []
_numbering = threading.Lock()


def number_of(explain: Explain) -> int:
    """What a kernel reports to get this error. It is never 0."""
    with _numbering:
        _explanations.append(explain)
        return len(_explanations)


class Report:
    """Where the checks that one thread has launched since its last read put the first fault."""

    def __init__(self, block: Block) -> None:
        self.block, self.memory = block, block.memory  # the check's number, the value at fault, and its limit
        self.fault: list[int] | None = None
        self.told: list[threading.Thread] = []


class _OfThread(threading.local):
    report: Report | None = None
    spare: Block | None = None  # which holds no fault


class Faults:
    """A read raises in the thread that caused a fault, and in any that reads what was computed after it."""

    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self._own = _OfThread()
        self._unsettled: set[weakref.ref[Report]] = set()  # which hold a fault, or may

    def own_report(self) -> Report:
        """For checks that are about to be launched."""
        own = self._own
        if own.report is None:
            report = Report(own.spare or self._copies.block_of(np.zeros(3, np.int32)))
            self._unsettled.add(weakref.ref(report, self._unsettled.discard))
            own.report, own.spare = report, None
        return own.report

    def pass_on(self, buffers: Iterable[Buffer], outputs: Iterable[Buffer]) -> None:
        """Note in `outputs` which reports may concern them: this thread's own, and those of `buffers`."""
        if self._unsettled:
            suspects: tuple[Report, ...] = () if self._own.report is None else (self._own.report,)
            if len(self._unsettled) > len(suspects):
                inherited = (
                    each for buffer in buffers for each in buffer.suspects if self._is_unsettled(each)
                )
                suspects = (*{*suspects, *inherited},)
            for buffer in outputs:
                buffer.suspects = suspects

    def raise_for(self, buffer: Buffer) -> None:
        """Each thread is told of each fault once."""
        own = self._own
        if own.report is None and not buffer.suspects:
            return
        reports: list[Report] = [*filter(None, [own.report]), *buffer.suspects]
        for report in reports:
            if report.fault is None and self._is_unsettled(report):
                found = np.empty(3, np.int32)
                self._copies.download(report.block, found, 0)
                report.fault = found.tolist() if found[0] else None
            if own.report is report:
                own.report = None
                if report.fault is None:
                    self._unsettled.discard(weakref.ref(report))
                    own.spare = report.block
            if report.fault is not None and threading.current_thread() not in report.told:
                report.told.append(threading.current_thread())
                number, value, limit = report.fault
                raise _explanations[number - 1](value, limit)

    def _is_unsettled(self, report: Report) -> bool:
        return weakref.ref(report) in self._unsettled
