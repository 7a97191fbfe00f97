"""Run a lesson of the course: its Python blocks, in order, as one program."""

import argparse
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import litenn as nn

_PAGES = {int(page.name.split("-")[0]): page for page in Path(__file__).parent.glob("[0-9]*.md")}
LESSONS = {str(number): _PAGES[number] for number in sorted(_PAGES)}


def timed(label: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Print how long a call takes once its kernels are compiled, at best of three. Returns its profile."""
    function(*arguments)
    walls = []
    for _ in range(3):
        nn.devices.wait()
        start = time.perf_counter()
        function(*arguments)
        nn.devices.wait()
        walls.append(time.perf_counter() - start)
    with nn.profile() as profile:
        function(*arguments)
    print(f"{label:40} {1000 * min(walls):9.3f} ms, launches: {profile.launches}")
    return profile


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lesson", choices=LESSONS)
    page = LESSONS[parser.parse_args().lesson]
    text = page.read_text(encoding="utf-8")
    print(f"{text.splitlines()[0].lstrip('# ')}, on {nn.devices.get_current().name}")
    names: dict[str, Any] = {}
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        lines_before = "\n" * text.count("\n", 0, block.start(1))  # so that errors name the page's lines
        print()
        exec(compile(lines_before + block[1], page, "exec"), names)


if __name__ == "__main__":
    try:
        main()
    except nn.DeviceError as error:
        sys.exit(f"error: {error}")
