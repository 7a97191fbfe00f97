"""No driver promises that PTX works. So tensor cores must first get a few small products exactly right."""

import functools
from dataclasses import dataclass

import numpy as np

from litenn import graph
from litenn.backend.device import Device
from litenn.backend.errors import DeviceError, KernelError
from litenn.backend.traits import Traits
from litenn.compiler.codegen import Draft, KernelWriter, templates
from litenn.core.tensor import download, upload
from litenn.graph import FLOAT32, Kernel, Node, Spec, ceil_div
from litenn.ops.tensor_cores.instructions import TensorCores, TileLayout

Layouts = tuple[tuple[TileLayout, TileLayout], ...]

_ROWS, _K = 64, 80
_LAYOUTS: Layouts = (("k_major", "k_major"), ("transposed", "transposed"), ("registers", "transposed"))


def should_have_tensor_cores(traits: Traits, is_async: bool = False) -> bool:
    """Whether the card has `mma`, or with `is_async` `wgmma`."""
    is_there = traits.compute_capability == 90 if is_async else traits.compute_capability >= 80
    return is_there and traits.group_size >= 256


def working_cores(device: Device, operand_type: str) -> TensorCores | None:
    """The fastest that the device has for "bf16" or "f16", if any."""
    kinds = [each for each in (True, False) if should_have_tensor_cores(device.traits, each)]
    return next((x for each in kinds if works(device, x := TensorCores(operand_type, each))), None)


@functools.cache
def works(device: Device, cores: TensorCores) -> bool:
    try:
        return multiplies_exactly(device, cores, 72, _LAYOUTS)
    except (KernelError, DeviceError):
        return False


def multiplies_exactly(device: Device, cores: TensorCores, columns: int, layouts: Layouts) -> bool:
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-100, 100, (outer, _K)).astype(np.float32) for outer in (_ROWS, columns))
    pairs = [x.astype(cores.dtype, order="C").view(np.int32) for x in (a, a.T, b, b.T)]
    operands = [upload(x, device) for x in pairs]
    products = download(graph.apply(_Products(cores, columns, layouts), *operands))
    return bool((products == a @ b.T).all())


@dataclass(frozen=True)
class _Products(Kernel):
    cores: TensorCores
    columns: int
    layouts: Layouts
    name = "probe"

    def infer(self, *inputs: Node) -> Spec:
        return (len(self.layouts), _ROWS, self.columns), FLOAT32

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        writer.declare(node, "a a_transposed b b_transposed", "out")
        writer.define(ROWS=_ROWS, COLUMNS=self.columns, K=_K)
        self.cores.define_macros(writer)
        body = templates.render(
            "ops/tensor_cores/probe.cl",
            cores=self.cores,
            columns=self.columns,
            layouts=self.layouts,
            chunks=self.cores.local_bytes(writer.traits) // 1024 * 64,
            a_chunks=_tile_chunks(_ROWS),
            b_chunks=_tile_chunks(self.columns),
        )
        return writer.finish("One work-group computes a @ b from operands in several layouts.", body, 1, 128)


def _tile_chunks(outer: int) -> int:
    """Room for either layout."""
    return 8 * max(outer * ceil_div(_K, 64), _K * ceil_div(outer, 64))
