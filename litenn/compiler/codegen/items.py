"""The frame around a hand-written kernel whose items are independent of one another."""

import textwrap

from litenn.compiler.codegen.drafts import Draft
from litenn.compiler.codegen.writer import KernelWriter
from litenn.graph import ceil_div


def for_each_item(writer: KernelWriter, comment: str, count: int, text: str) -> Draft:
    """A kernel that runs `text` for each `item` below `count`."""
    traits, items = writer.traits, writer.argument(count, "items")
    if not traits.is_cpu:
        body = f"const int item = get_global_id(0);\nif (item >= {items}) return;\n{text}"
        return writer.finish(comment, body, ceil_div(count, traits.group_size), traits.group_size)
    length = ceil_div(count, 8 * traits.compute_units)
    writer.define_each(writer.argument, items_in_run=length)
    lines = (
        "const int first_item = get_global_id(0) * ITEMS_IN_RUN;",
        f"const int last_item = first_item + min(ITEMS_IN_RUN, {items} - first_item);",
        "for (int item = first_item; item < last_item; item++) {",
        textwrap.indent(text, "    "),
        "}",
    )
    return writer.finish(comment, "\n".join(lines), ceil_div(count, length), 1)
