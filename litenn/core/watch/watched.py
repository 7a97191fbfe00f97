"""Objects that report their own attributes, as litenn's code reads them and is not traced."""

import sys
from typing import Any

from litenn.core.context import context, watches
from litenn.core.hooks import unwatched
from litenn.core.torch_names import MODULE, advise
from litenn.core.watch.places import ATTRIBUTE, Place


class Watched:
    """An object that tells each watch which of its attributes are read and written."""

    def __new__(cls) -> Any:
        instance = super().__new__(cls)
        for watch in watches():
            watch.made_inside.add(id(instance))
        return instance

    def __getattribute__(self, name: str) -> Any:
        if context.trace is not None and name != "__class__":
            for watch in context.trace.watches:
                unwatched(watch.report, self, name, sys._getframe(1))
        try:
            return object.__getattribute__(self, name)
        except AttributeError as error:
            if error.obj is self and error.name == name:  # and not one inside a property
                advise(error, MODULE)
            raise

    def __setattr__(self, name: str, value: Any) -> None:
        for watch in watches():
            watch.note(Place(self, ATTRIBUTE, name), is_read=False)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        getattr(self, name, None)  # whether it is there matters
        for watch in watches():
            watch.note(Place(self, ATTRIBUTE, name), is_read=False)
        object.__delattr__(self, name)
