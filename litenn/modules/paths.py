"""Says which layer of a model is running, such as `blocks.1.attention`."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING

from litenn.core.sites import is_own
from litenn.core.watch.watched import Watched
from litenn.modules.members import walk

if TYPE_CHECKING:
    from litenn.modules.module import Module


def modules_under_way() -> list[Module]:
    """Those that have a method running, from the innermost out."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    owners = (frame.f_locals.get("self") for frame in frames if frame.f_code.co_varnames[:1] == ("self",))
    return [each for each in owners if isinstance(each, Watched)]  # type: ignore[misc]


def layer_path(modules: Sequence[Module]) -> str:
    """Of the innermost of `modules` in the outermost. It is empty if none lies in another."""
    for model in reversed(modules):
        names = {id(layer): name for name, layer, _ in reversed(list(walk(model))) if name}
        for layer in modules:
            if id(layer) in names:
                return f"the layer {names[id(layer)]} of {type(model).__name__}"
    return ""


def add_layer_path(error: Exception) -> None:
    """To the message of an error that litenn raised, once. The user's own errors stay as they are."""
    *_, (origin, _) = traceback.walk_tb(error.__traceback__)
    is_plain = type(error) in (ValueError, TypeError, IndexError) and len(error.args) == 1
    if is_plain and is_own(origin) and vars(error).setdefault("_located", error.args) is error.args:
        path = layer_path(modules_under_way())
        error.args = (f"{error}\nIt happened in {path}" if path else str(error),)
