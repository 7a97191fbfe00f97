"""The frame around a hand-written kernel whose items are independent of one another."""

import textwrap

from litenn.compiler.codegen.loops import ceil_div
from litenn.compiler.codegen.writer import Call, KernelWriter


def for_each_item(writer: KernelWriter, name: str, comment: str, count: int, code: str) -> Call:
    """A kernel that runs `code` for each `item` below `count`."""
    traits, items = writer.traits, writer.size(count, "items")
    if not traits.is_cpu:
        body = f"const int item = get_global_id(0);\nif (item >= {items}) return;\n{code}"
        return writer.finish(name, comment, body, ceil_div(count, traits.group_size), traits.group_size)
    length = ceil_div(count, 8 * traits.compute_units)
    run = writer.size(length, "items_in_run")
    lines = (
        f"const int first_item = get_global_id(0) * {run};",
        f"for (int item = first_item; item < first_item + min({run}, {items} - first_item); item++) {{",
        textwrap.indent(code, "    "),
        "}",
    )
    return writer.finish(name, comment, "\n".join(lines), ceil_div(count, length), 1)
