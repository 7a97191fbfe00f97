"""Kernel templates: `.cl` files with Jinja tags, which lie beside the Python that fills them in."""

from pathlib import Path

import jinja2

from litenn.compiler.codegen.statements import EPILOGUE

_PACKAGE = Path(__file__).parents[2]
_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_PACKAGE),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    auto_reload=False,
)
_environment.globals["epilogue"] = EPILOGUE
# So that no index is left with "* 1", "/ 1" or "+ 0".
_environment.filters["times"] = lambda term, factor: term if str(factor) == "1" else f"{term} * {factor}"
_environment.filters["over"] = lambda term, divisor: term if str(divisor) == "1" else f"{term} / {divisor}"
_environment.filters["modulo"] = lambda term, divisor: "0" if str(divisor) == "1" else f"{term} % {divisor}"
_environment.filters["plus"] = lambda term, other: term if str(other) == "0" else f"{term} + {other}"


def render(template: str, /, **values: object) -> str:
    """Fill in the template at this path inside the package, such as "ops/matrix/cpu.cl"."""
    return _environment.get_template(template).render(**values)
