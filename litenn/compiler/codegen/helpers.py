"""Functions in OpenCL C that any kernel may call. Each kernel is given just those that it needs."""

import re
from pathlib import Path

_CALL = re.compile(r"\b(\w+)\(")
_DEFINITION = re.compile(r"^\w.*? (\w+)\(", re.MULTILINE)
_functions: dict[str, str] = {}


def define(text: str) -> str:
    """Make one function available, and return its name."""
    name: str = _DEFINITION.findall(text)[0]
    _functions[name] = text.strip()
    return name


def define_file(path: Path) -> None:
    """Make a file's functions available. Each stands with its comment, and ends with a brace in column 0."""
    for text in re.findall(r".+?^}$", path.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL):
        define(text)


def needed_by(text: str) -> tuple[str, ...]:
    """The functions that `text` calls, each after those that it calls itself."""
    needed: list[str] = []
    for name in dict.fromkeys(_CALL.findall(re.sub(r"//.*", "", text))):
        function = _functions.get(name)
        if function is not None and function != text:
            needed += [*needed_by(function), function]
    return tuple(dict.fromkeys(needed))
