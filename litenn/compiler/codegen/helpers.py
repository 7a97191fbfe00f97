"""Hand-written functions in OpenCL C that any kernel may call. Each kernel gets just those that it needs."""

from collections.abc import Iterable
from pathlib import Path

from litenn.backend.traits import Traits
from litenn.compiler.codegen.expressions import words_in

_functions: dict[str, str] = {}


def define(text: str) -> str:
    """Make one function available, and return its name."""
    head = next(line for line in text.splitlines() if line and not line.startswith("//"))
    signature = head.partition(")) ")[2] if head.startswith("__attribute__") else head
    name = signature.partition("(")[0].split()[-1]
    _functions[name] = text.strip()
    return name


def define_file(path: Path) -> None:
    """Make a file's functions available. Each stands with its comment, and ends with a brace in column 0."""
    for text in path.read_text(encoding="utf-8").split("\n}\n")[:-1]:
        define(text + "\n}")


def best_for(traits: Traits, name: str) -> str:
    """`vector_name` on a CPU and `ptx_name` on NVIDIA's cards since Ampere, if there is such a function."""
    own = f"vector_{name}" if traits.is_cpu else f"ptx_{name}" if traits.compute_capability >= 80 else name
    return own if own in _functions else name


def needed_by(words: Iterable[str], caller: str = "") -> tuple[str, ...]:
    """The functions among `words`, each after those that it calls itself."""
    called = [name for name in dict.fromkeys(words) if name in _functions and name != caller]
    needed = (
        each for name in called for each in (*needed_by(words_in(_functions[name]), name), _functions[name])
    )
    return tuple(dict.fromkeys(needed))


define_file(Path(__file__).with_name("narrow_floats.cl"))
define_file(Path(__file__).with_name("waiting.cl"))
