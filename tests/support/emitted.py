"""Collects the text of the kernels that litenn emits, without building or running them."""

import contextlib
import importlib
import pkgutil
import tempfile

import numpy as np
import op_table
import pytest

import litenn as nn
from litenn.backend.device import Runtime
from litenn.backend.programs import Programs
from litenn.backend.traits import traits_of
from litenn.compiler.codegen import lanes
from litenn.ops.matrix_units import probe
from litenn.runtime import eager

FAMILIES = [each.name for each in pkgutil.iter_modules(op_table.__path__)]


class Unbuilt:
    """Stands in for a kernel. Its methods do nothing."""

    def __getattr__(self, name):
        return lambda *_: None


@contextlib.contextmanager
def dry_run(style, **traits):
    """Gives a list that fills with litenn's own kernels of that style. All values read as 0."""
    device, sources = nn.devices.get_current(), []

    def kernels(programs, wanted):
        sources.extend(each for each in dict.fromkeys(wanted) if not each.is_program and each not in sources)
        return [Unbuilt() for _ in wanted]

    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as cache:
        patch.setenv("LITENN_CACHE", cache)
        patch.setattr(device, "traits", traits_of(device.handle, style)._replace(**traits))
        patch.setattr(eager, "_plans", {})
        patch.setattr(probe, "works", lambda *_: True)  # a probe would fail, and that is remembered
        patch.setattr(Programs, "kernels", kernels)
        patch.setattr(Programs, "spills", lambda *_: False)
        patch.setattr(lanes, "_passes_probe", lambda *_: True)
        patch.setattr(Runtime, "run", lambda *_: None)
        patch.setattr(Runtime, "largest_group", lambda *_: 1024)
        patch.setattr(Runtime, "download", lambda runtime, buffer, array, *_: array.fill(0))
        yield sources


def rows_of(family):
    return importlib.import_module(f"op_table.{family}").CASES


def both_passes(function, *arrays, ones=np.ones):
    """The results of `function`, then the gradients of each."""
    xs = [nn.tensor(x, requires_grad=x.dtype == np.float32) for x in arrays]
    results = function(*xs)
    results = results if isinstance(results, list | tuple) else [results]
    leaves = [x for x in xs if x.requires_grad]
    grads = [nn.grad(y, leaves, ones(y.shape)) for y in results if y.requires_grad]
    return [*(y.detach() for y in results), *(grad for each in grads for grad in each)]


def kernels_of_family(family, style):
    """What the rows of the op table emit, forward and backward, eager and under jit."""
    with dry_run(style) as sources:
        for row in rows_of(family):
            both_passes(row.function, *row.inputs)
            nn.jit(both_passes)(row.function, *row.inputs)
    return sources


def kernels_of_net(name, style, **traits):
    """What a training step of a benchmark net emits. This needs PyTorch."""
    import nets
    import steps

    with dry_run(style, **traits) as sources:
        steps.our_step(steps.make_net(name, nets.Size(on_gpu=style != "cpu")))()
    return sources
