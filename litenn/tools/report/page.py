"""Fills in `page.html`. Jinja and Pygments escape all text that comes from the user's program."""

import linecache
from pathlib import Path

import jinja2
import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import CLexer, PythonLexer
from pygments.token import Keyword

from litenn.tools import limits, units
from litenn.tools.report.roofline import Chart
from litenn.tools.timeline import Timeline

_MOST_SPANS = 2000  # on the timeline; more would be thinner than a pixel
_QUALIFIERS = ["__attribute__", "__constant", "__global", "__kernel", "__local", "__private"]
_TYPES = [f"{kind}{width}" for kind in ("float", "int", "uint", "uchar") for width in ("", 2, 4, 8, 16)]


def render(timeline: Timeline) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    opencl, python = CLexer(), PythonLexer()
    opencl.add_filter("highlight", names=_QUALIFIERS, tokentype=Keyword)
    opencl.add_filter("highlight", names=_TYPES, tokentype=Keyword.Type)
    environment.filters |= {
        "duration": units.duration,
        "giga": units.giga,
        "opencl": lambda text: _highlighted(text, opencl),
        "python": lambda text: _highlighted(text, python),
        "line_text": lambda site: linecache.getline(site.file, site.line).strip(),
        "file_name": lambda site: Path(site.file).name,
    }
    kernels = timeline.kernels
    return environment.get_template("page.html").render(
        timeline=timeline,
        numbers={kernel: number for number, kernel in enumerate(kernels, 1)},
        merged=timeline.merged,
        spans=timeline.spans[:_MOST_SPANS],
        total=timeline.seconds or 1.0,
        charts={
            device: Chart(limits.roofline(device), [kernel for kernel in kernels if kernel.device is device])
            for device in timeline.devices
        },
    )


def _highlighted(text: str, lexer: Lexer) -> Markup:
    return Markup(pygments.highlight(text, lexer, HtmlFormatter(nowrap=True)).rstrip("\n"))
