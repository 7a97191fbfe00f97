"""Branches, loops and sequences. All but Scan run in Python, so jit records the path that was taken."""

import itertools
from collections.abc import Sequence

import numpy as np
import onnx

from litenn.core.context import JitError
from litenn.core.tensor import Tensor
from litenn.io.onnx_import.element_types import DTYPES, ElementType
from litenn.io.onnx_import.registry import Array, Flag, Ints, Subgraph, Value, on_device, on_host, operator
from litenn.ops.recurrent.scan import scan
from litenn.ops.shape.arranging import flip
from litenn.ops.shape.creation import zeros
from litenn.ops.shape.joining import concat, split, stack, unstack

Types = Sequence[onnx.TypeProto]


@operator("If", outputs=None)
def branch(condition: bool, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    return tuple(then_branch() if condition else else_branch())


@operator("Loop", outputs=None)
def loop(
    turns: int | None = None,
    condition: bool | None = None,
    *states: Value,
    body: Subgraph,
    output_types: Types,
) -> tuple[Value, ...]:
    goes_on, collected = condition is not False, []
    for turn in itertools.count() if turns is None else range(turns):
        if not goes_on:
            break
        answer, *results = body(on_host(turn), on_host(True), *states)
        goes_on = condition is None or bool(answer)
        states = tuple(results[: len(states)])
        collected.append([on_device(each) for each in results[len(states) :]])
    return *states, *_stacked(collected, output_types[len(states) :])


def _stacked(turns: Sequence[Sequence[Tensor]], types: Types, axes: Ints | None = None) -> list[Tensor]:
    """What the turns gave, along a new first axis. With no turns, the file has to say what that would be.

    Its `types` have the turns along `axes`. As in onnxruntime, a size that they leave open is 0.
    """
    if turns:
        return [*map(stack, zip(*turns))]
    stacks = []
    for declared, axis in zip(types, axes or itertools.repeat(0)):
        if not declared.tensor_type.HasField("shape"):
            raise ValueError("it makes no turns, and the file does not give the shapes of its outputs")
        sizes = [size.dim_value for size in declared.tensor_type.shape.dim]
        del sizes[axis]
        stacks.append(zeros((0, *sizes), DTYPES[declared.tensor_type.elem_type]))
    return stacks


@operator("Scan", outputs=None)
def scan_along_axes(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
    output_types: Types,
) -> tuple[Value, ...]:
    count, defaults = len(inputs) - num_scan_inputs, itertools.repeat(0)

    def step(states: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = [on_device(each, inputs[0].device) for each in body(*states, *items)]
        return results[:count], results[count:]

    sequences = [
        _moved(flip(x, axis) if is_backward else x, axis, 0)
        for x, axis, is_backward in zip(
            inputs[count:], scan_input_axes or defaults, scan_input_directions or defaults
        )
    ]
    states = list(inputs[:count])
    try:
        states, stacks = scan(step, states, sequences)
    except JitError:  # the body reads a value on the host, as an If does
        collected = []
        for items in zip(*map(unstack, sequences), strict=True):
            states, rows = step(states, list(items))
            collected.append(rows)
        stacks = _stacked(collected, output_types[count:], scan_output_axes)
    outputs = zip(stacks, scan_output_axes or defaults, scan_output_directions or defaults)
    return *states, *(_moved(flip(y, 0) if is_backward else y, 0, axis) for y, axis, is_backward in outputs)


def _moved(x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(x.ndim))
    axis = order.pop(source)
    order.insert(target % x.ndim, axis)
    return x.transpose(order)


@operator("SequenceEmpty")
def empty_sequence(*, dtype: ElementType = 1) -> list[Value]:
    return []


@operator("SequenceConstruct")
def sequence_of(*items: Value) -> list[Value]:
    return list(items)


@operator("SequenceInsert")
def insert(sequence: Value, item: Value, position: int | None = None) -> list[Value]:
    place = len(sequence) if position is None else position
    if abs(place) > len(sequence):
        raise IndexError(f"the position {place} is out of range for a sequence of {len(sequence)}")
    return [*sequence[:place], item, *sequence[place:]]


@operator("SequenceAt")
def item_at(sequence: Value, position: int) -> Value:
    return sequence[position]


@operator("SequenceLength")
def length_of(sequence: Value) -> Array:
    return on_host(len(sequence))


@operator("SplitToSequence")
def split_to_sequence(
    x: Tensor, sizes: Array | None = None, *, axis: int = 0, keepdims: Flag = 1
) -> list[Tensor]:
    if sizes is None and not keepdims:
        return unstack(x, axis)
    if sizes is not None and sizes.ndim:
        return split(x, np.cumsum(sizes)[:-1].tolist(), axis)
    size = 1 if sizes is None else sizes.item()
    return split(x, range(size, x.shape[axis], size), axis) if x.shape[axis] else []


@operator("ConcatFromSequence")
def join_sequence(sequence: Value, *, axis: int, new_axis: Flag = 0) -> Tensor:
    return (stack if new_axis else concat)(sequence, axis)
