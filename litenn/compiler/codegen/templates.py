"""Kernel templates: `.cl` files with Jinja tags, which lie beside the Python that fills them in."""

from pathlib import Path

import jinja2

_PACKAGE = Path(__file__).parents[2]
_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_PACKAGE),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    auto_reload=False,
)


def render(template: str, /, **values: object) -> str:
    """Fill in the template at this path inside the package, such as "ops/matrix/cpu.cl"."""
    return _environment.get_template(template).render(**values)
