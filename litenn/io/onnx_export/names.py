"""Gives the inputs and outputs of a finished graph the user's names.

That comes last, as the exporter reads meaning into its own names, such as a leading slash.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import onnx


def name_ports(
    graph: onnx.GraphProto, input_names: Sequence[str] | None, output_names: Sequence[str] | None
) -> None:
    """Any other value that has one of those names, such as a weight, gains underscores."""
    new = _chosen("input", graph.input, input_names) | _chosen("output", graph.output, output_names)
    if repeated := [name for name, count in Counter(new.values()).items() if count > 1]:
        raise ValueError(
            f"onnx.export: each input and output needs its own name, but {repeated[0]!r} repeats"
        )
    values: list[onnx.ValueInfoProto | onnx.TensorProto] = []
    for each in _with_inner(graph):
        values += [*each.input, *each.output, *each.initializer]
    nodes = [node for each in _with_inner(graph) for node in each.node]
    present = {x.name for x in values} | {name for node in nodes for name in node.output}
    for name in sorted(present.intersection(new.values()).difference(new)):
        other = name
        while other in present or other in new.values():
            other += "_"
        new[name] = other
    for value in values:
        value.name = new.get(value.name, value.name)
    for names in (each for node in nodes for each in (node.input, node.output)):
        names[:] = [new.get(name, name) for name in names]


def _chosen(kind: str, ports: Sequence[onnx.ValueInfoProto], names: Sequence[str] | None) -> dict[str, str]:
    if names is None:
        return {}
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"onnx.export: {kind}_names must be a list of strings, not {names!r}")
    if len(names) != len(ports) or not all(names):
        raise ValueError(
            f"onnx.export: {kind}_names must list a name for each of {len(ports)} {kind}s, not {names!r}"
        )
    return {port.name: name for port, name in zip(ports, names)}


def _with_inner(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Also its branches and the bodies of its loops, which read the values around them by name."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _with_inner(attribute.g)
