"""Shows a watch each line that really runs, just before it does, through the interpreter's own hook."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType, FrameType, FunctionType, SimpleNamespace
from typing import Any

from litenn.compiler.description import Site
from litenn.core.hooks import Hook, WatchHook
from litenn.core.sites import is_own
from litenn.core.watch import places, trust
from litenn.core.watch.mentions import Line, Path, lines_of
from litenn.core.watch.places import ABSENT, Place
from litenn.core.watch.watch import Watch


def call_watched(watch: Watch, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A debugger, a coverage tool or an outer watch that had the hook still gets all its events."""
    watch.escape(watch.meet(function, "the function"))
    if watch.doubt:
        return function(*args, **kwargs)
    hook = _Hook(watch, sys.gettrace())
    try:
        sys.settrace(hook)
        return function(*args, **kwargs)
    finally:
        hook.stop()
        watch.finish()


class _Hook(WatchHook):
    def __init__(self, watch: Watch, earlier: Hook | None) -> None:
        self.watch, self.earlier = watch, earlier
        self.is_on, self.has_fired = True, False
        # The lines that are still to be seen, for each function and each set of outside objects in its frame.
        self._unseen: dict[CodeType, dict[object, dict[int | None, Line]]] = {}
        self._cells: defaultdict[str, list[Place]] = defaultdict(list)  # of the functions that ran

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Hook | None:
        self.has_fired, theirs = True, None
        if self.earlier is not None:
            theirs = self.earlier(frame, event, argument)
            sys.settrace(self)  # coverage.py puts itself back
        module = frame.f_globals.get("__name__")
        if module in trust.REFLECTING_MODULES and (frame.f_back or frame).f_code in self._unseen:
            self.watch.reflect()
        if trust.is_trusted_module(module) or self.watch.doubt or not self.is_on:
            return theirs
        unseen = self._enter(frame)
        return _Lines(self, unseen, theirs) if unseen else theirs

    def stop(self) -> None:
        """This call fires the hook too, unless a debugger has taken it or is running us from its prompt."""
        self.is_on, is_hooked = False, sys.gettrace() is self
        if is_hooked:
            sys.settrace(self.earlier)
        if not (is_hooked and self.has_fired):
            self.watch.suspect("runs under a debugger")

    def see(self, frame: FrameType, line: Line) -> None:
        """Once is enough: whatever a variable holds at a later turn has escaped on its way there."""
        watch = self.watch
        if not self.is_on or watch.doubt:
            return
        site = Site(frame.f_code.co_filename, frame.f_lineno)
        if is_users := not trust.is_installed(frame.f_globals):
            watch.site, watch.subject = site, ""
        elif frame.f_back is not None and not trust.is_installed(frame.f_back.f_globals):
            watch.subject = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
        watch.mention(line.attributes)
        for name in line.imports:
            self._import(name, frame)
        for path in line.paths:
            watch.subject = str(path) if is_users else watch.subject
            end = watch.follow(self._variable(frame, path), path, site)
            if line.compares_or_formats and type(end) is SimpleNamespace:  # other objects do so in Python
                watch.reflect()

    def _enter(self, frame: FrameType) -> dict[int | None, Line]:
        code, watch = frame.f_code, self.watch
        for function in watch.functions.pop(code, ()):
            self._start(function)
        if code not in self._unseen:
            if self._is_users_own_call(frame):
                watch.suspect(f"comes to `{code.co_name}` by an unknown way")
            return {}
        variables = frame.f_locals
        key = id(frame.f_globals), *[(name, id(x)) for name, x in variables.items() if watch.has_met(x)]
        if key not in self._unseen[code]:
            self._unseen[code][key] = dict(lines_of(code))
        watch.escape(*_spread_arguments(code, variables))
        if unnumbered := self._unseen[code][key].pop(None, None):
            self.see(frame, unnumbered)
        return self._unseen[code][key]

    def _is_users_own_call(self, frame: FrameType) -> bool:
        """litenn and the interpreter call on libraries by themselves, as `print` does on a stream."""
        caller = frame.f_back
        while caller is not None and caller.f_code not in self._unseen and not is_own(caller):
            caller = caller.f_back
        return not trust.is_installed(frame.f_globals) and (caller is None or not is_own(caller))

    def _start(self, function: FunctionType) -> None:
        watch, name = self.watch, function.__name__
        self._expect(watch.note(Place(function, places.SLOT, "__code__"), name))
        for defaults in ("__defaults__", "__kwdefaults__"):
            if watch.has_met(values := watch.note(Place(function, places.SLOT, defaults), name)):
                watch.note(Place(values, places.CONTENTS), name)
        for at, variable in enumerate(function.__code__.co_freevars):
            self._cells[variable].append(Place(function, places.VARIABLE, at))

    def _expect(self, code: CodeType) -> None:
        """The functions that `code` defines take nothing from outside but through it."""
        self._unseen[code] = {}
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                self._expect(inner)

    def _variable(self, frame: FrameType, path: Path) -> Any:
        watch, name = self.watch, path.variable
        is_read = bool(path.accesses) or not path.is_written
        if path.is_global:
            value = watch.note(Place(frame.f_globals, places.ENTRY, name), is_read=is_read)
            if value is ABSENT and is_read:
                return watch.meet(frame.f_builtins.get(name), name)
            return value
        if name in frame.f_code.co_freevars:
            held = [watch.note(cell, name, is_read) for cell in self._cells[name]]
            if name not in frame.f_locals:  # as in the body of a class
                watch.escape(*held)
        return frame.f_locals.get(name) if is_read else ABSENT

    def _import(self, name: str, frame: FrameType) -> None:
        """The name may be relative to any package around the frame, and `import a.b` gives `a`."""
        parts = str(frame.f_globals.get("__package__") or "").split(".")
        full_names = [".".join(filter(None, [*parts[:depth], name])) for depth in range(len(parts) + 1)]
        if not (found := [each for each in full_names if each in sys.modules]):
            self.watch.suspect(f"imports `{name}`")
        for each in {*found, name.partition(".")[0]} - {""}:
            self.watch.escape(self.watch.note(Place(sys.modules, places.ENTRY, each)))


class _Lines:
    """The hook of one frame."""

    def __init__(self, hook: _Hook, unseen: dict[int | None, Line], theirs: Hook | None) -> None:
        self._hook, self._unseen, self._theirs = hook, unseen, theirs

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Hook:
        if self._theirs is not None:
            self._theirs = self._theirs(frame, event, argument) or self._theirs
        if event == "line" and (line := self._unseen.pop(frame.f_lineno, None)):
            self._hook.see(frame, line)
        return self


def _spread_arguments(code: CodeType, variables: Any) -> Iterator[Any]:
    """What `*args` and `**kwargs` hold."""
    names = iter(code.co_varnames[code.co_argcount + code.co_kwonlyargcount :])
    for flag in (CO_VARARGS, CO_VARKEYWORDS):
        if code.co_flags & flag:
            held = variables.get(next(names))
            yield from held.values() if type(held) is dict else held if type(held) is tuple else ()
