"""The frame around a hand-written kernel whose items are independent of one another."""

import textwrap

from litenn.compiler.codegen.drafts import Draft
from litenn.compiler.codegen.writer import KernelWriter
from litenn.graph import ceil_div


def for_each_item(
    writer: KernelWriter, comment: str, count: int, text: str, launches: int | None = None
) -> Draft:
    """A kernel that runs `text` for each `item` below `count`. See `Call` for its `launches`."""
    traits, items = writer.traits, writer.argument(count, "items")
    if not traits.is_cpu:
        without_offset = f"get_group_id(0) * {traits.group_size} + get_local_id(0)"
        item = "get_global_id(0)" if launches is None else without_offset
        body = f"const int item = {item};\nif (item >= {items}) return;\n{text}"
        draft = writer.finish(comment, body, ceil_div(count, traits.group_size), traits.group_size)
        return draft._replace(launches=launches)
    length = ceil_div(count, 8 * traits.compute_units)
    writer.define_each(writer.argument, items_in_run=length)
    lines = (
        "const int first_item = get_group_id(0) * ITEMS_IN_RUN;",
        f"const int last_item = first_item + min(ITEMS_IN_RUN, {items} - first_item);",
        "for (int item = first_item; item < last_item; item++) {",
        textwrap.indent(text, "    "),
        "}",
    )
    return writer.finish(comment, "\n".join(lines), ceil_div(count, length), 1)._replace(launches=launches)
