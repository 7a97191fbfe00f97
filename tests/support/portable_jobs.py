"""Small jobs that between them use every kernel template.

`python portable_jobs.py JOB FILE` saves a job's results, so that it can run inside a simulator.
"""

import os
import sys
from functools import partial
from unittest import mock

import numpy as np
from checks import integers, normal
from emitted import FAMILIES, both_passes, rows_of
from random_chains import chains_everywhere

import litenn as nn
from litenn.backend import device, memory
from litenn.compiler import runs
from litenn.compiler.codegen import rounds
from litenn.ops.attention import flash
from litenn.ops.index import sorting
from litenn.ops.linalg import spectra
from litenn.ops.matrix import cpu
from litenn.runtime import binding


def eager_and_jitted(function, *arrays):
    return [*both_passes(function, *arrays), *nn.jit(both_passes)(function, *arrays)]


def table(family):
    for row in rows_of(family):
        yield from eager_and_jitted(row.function, *row.inputs)


def matmul():
    for rows, depth, columns in ((37, 19, 67), (32, 32, 64), (5, 2053, 7)):
        yield from eager_and_jitted(
            lambda a, b: nn.tanh(a @ b / 64), normal(rows, depth), normal(depth, columns)
        )
    with mock.patch.object(cpu, "_copies_a", lambda problem, _: "k" if problem.k[0].a == 1 else "rows"):
        yield from both_passes(nn.matmul, normal(53, 21), normal(21, 19))


def convolution():
    for options in ({}, {"stride": 2}):
        yield from eager_and_jitted(partial(nn.conv2d, **options), normal(2, 5, 9, 8), normal(7, 5, 3, 3))


def narrow_groups():
    def channels_last(x, weight):
        return nn.conv2d(x.transpose(0, 3, 1, 2), weight, stride=2, groups=2)

    yield from eager_and_jitted(channels_last, normal(2, 9, 5, 4), normal(4, 2, 3, 3))
    yield from both_passes(partial(nn.conv2d, dilation=2, groups=3), normal(2, 3, 9, 5), normal(3, 1, 3, 3))
    volume = normal(1, 2, 5, 4, 7), normal(2, 1, 3, 3, 3)
    yield from both_passes(partial(nn.conv3d, stride=2, groups=2), *volume)


def attention():
    q, k, v = normal(2, 35, 9), normal(2, 41, 9), normal(2, 41, 5)
    yield from both_passes(partial(nn.attention, causal=True), q, k, v)
    yield from both_passes(nn.attention, q, k, v, normal(35, 41) > 0)
    with mock.patch.object(flash, "_HEADS_A_CORE", 0):
        yield from both_passes(partial(nn.attention, causal=True), q[:, 1:], k, v)
        yield from both_passes(partial(nn.attention, window=9), normal(4, 35, 9), k, v)
    with mock.patch.object(flash, "_TILES_A_CORE", 0):
        yield from both_passes(partial(nn.attention, causal=True, window=9), normal(4, 35, 9), k, v)


def wide_heads():
    """More lanes share these, on all but NVIDIA's cards."""
    yield from both_passes(nn.attention, normal(35, 70), normal(19, 70), normal(19, 37))


def sru():
    for sizes, options, lengths in (((5, 5), {}, None), ((3, 35), {"bidirectional": True}, [11, 0, 4])):
        cell = nn.SRUCell(*sizes, dropout=0.25, **options)
        yield from eager_and_jitted(partial(cell, lengths=lengths), normal(11, 3, sizes[0]))


def lstm_and_gru():
    for layer, lengths in ((nn.LSTM(3, 16), None), (nn.GRU(3, 19, bidirectional=True), [3, 0, 2] * 3)):
        yield from both_passes(
            lambda x, layer=layer, lengths=lengths: layer(x, None, lengths)[0], normal(3, 9, 3)
        )


def chains():
    """Ragged tiles, with a norm and both kinds of total; then a cell, and a recurrence that needs no tile."""

    def layers(x, first, second, bias):
        return nn.layer_norm(nn.tanh(nn.dense(x, first, bias))) @ second

    def cell(xs, weight):
        gated = nn.scan(lambda h, x: (nn.tanh(h @ weight + x),) * 2, xs[0], xs)[1]
        return nn.scan(lambda h, x: (h * x + 1,) * 2, xs[0], gated, reverse=True)[1]

    for room in (None, 2048):  # in which most arrays find no place
        with chains_everywhere(lambda tiling: tiling.rows in (12, 16), room):
            results = nn.jit(both_passes)(layers, normal(37, 5), normal(36, 5), normal(36, 3), normal(36))
        yield from results
    with chains_everywhere():
        results = nn.jit(both_passes)(cell, normal(3, 5, 9), normal(9, 9))
    yield from results


def cyclic():
    for shape in ((4, 1, 35, 35), (4, 11, 5, 5)):
        yield from both_passes(lambda x: [nn.cyclic_slice(x[:1]), nn.cyclic_convroll(x)], normal(*shape))


def long_rows():
    def reductions(x):
        return [nn.softmax(x), x.var(0), x.max(), x.argmax(1), nn.cumsum(x, 1)]

    yield from eager_and_jitted(reductions, normal(5, 1031))
    yield from eager_and_jitted(reductions, normal(263, 37))
    yield from both_passes(lambda x: nn.cumprod(1 + x / 64, 1), normal(2, 521))


def lookups():
    for count, features in ((3, 3), (601, 3), (67, 16)):
        yield from eager_and_jitted(nn.embedding, integers(count, high=11), normal(11, features))
    yield from eager_and_jitted(lambda x: nn.topk(x, 5), normal(1, 601))


def draws():
    yield nn.categorical(normal(5, 37))
    yield nn.permutation(37)


def sorts():
    yield nn.argsort(integers(37, 11))
    yield nn.argsort(integers(1, 2100, high=99))
    yield from nn.topk(normal(1, 2100), 5)
    with mock.patch.object(sorting, "_MOST_MERGED", 0):
        yield from both_passes(nn.sort, normal(2101))


def transforms():
    for rows, n in ((9, 210), (2, 11), (1, 2100)):
        yield from both_passes(nn.rfft, normal(rows, n))
    yield nn.irfft(normal(3, 33, 2))


def linear_algebra():
    """Several panels, and both ways in which the reflections take their steps."""
    a = normal(19, 19) / 8 + np.eye(19, dtype=np.float32)
    yield from (nn.linalg.solve(a[::-1], normal(19)), nn.linalg.inv(a[::-1]), nn.linalg.cholesky(a))
    yield nn.linalg.eigh(a)[0]
    with mock.patch.object(spectra, "_owners", lambda *_: 2):
        yield nn.linalg.eigh(a[1:, 1:])[0]


def training():
    model = nn.Sequential(nn.Dense(9, 17), nn.BatchNorm1D(17), nn.relu, nn.Dropout(0.25), nn.Dense(17, 3))
    optimizer = nn.optim.Adam(model.trainables(), clipnorm=1.0, eps=1e-3)

    def step(x, labels):
        optimizer.zero_grad()
        nn.cross_entropy(model(x), labels).backward()
        optimizer.step()

    for each in (step, *[nn.jit(step)] * 2):
        each(normal(13, 9), integers(13, high=3))
    yield from model.state().values()


def merged(**traits):
    current = nn.devices.get_current()
    traits = current.traits._replace(**{"merges": current.traits.is_cpu} | traits)
    with mock.patch.dict(os.environ, LITENN_MERGE="now"), mock.patch.object(current, "traits", traits):
        yield from training()


def merged_in_rounds():
    """With one work-group, as to a simulator a wait between several is a race."""
    with mock.patch.object(rounds, "most_groups", lambda traits: 1), mock.patch.object(runs, "_WAVES", 64):
        yield from merged(merges=True, groups_cooperate=True, group_size=64)


def sixteen_bits():
    """Small whole numbers are exact in every type."""

    def passes(a, b):
        product = nn.pad(nn.relu(a @ b), [(1, 2), (0, 0)])
        return [x.astype("float32") for x in (product, product.sum(0), product.max(1), (a.T @ a)[:, 1:])]

    for dtype, (rows, depth, columns) in (("bfloat16", (37, 16, 32)), ("float16", (8, 19, 12))):
        a, b = (nn.tensor(integers(*x, low=-1, high=2), dtype) for x in ((rows, depth), (depth, columns)))
        yield from nn.jit(passes)(a, b)


def on_matrix_units():
    """It is no job, as no simulator has their instructions."""
    for precision, size in (("mixed", 264), ("bf16", 1031)):
        with nn.precision(precision):
            both_passes(nn.matmul, normal(size, size), normal(size, size))
    with nn.precision("mixed"):
        with chains_everywhere(lambda tiling: tiling.units):
            nn.jit(both_passes)(
                lambda x, a, b: nn.relu(x @ a) @ b, normal(99, 8), normal(8, 20), normal(20, 3)
            )
        both_passes(nn.conv2d, normal(9, 32, 17, 15), normal(70, 32, 3, 3))
        for mask, dropout in ((None, 0), (normal(70, 70) > 0, 0.1), (normal(70, 70), 0)):
            both_passes(partial(nn.attention, mask=mask, dropout=dropout), *[normal(2, 70, 40)] * 3)


def run_faulty(body):
    source = f"__kernel void faulty(__global float* y, __global const float* x) {{ {body} }}"
    yield nn.CLKernel(source, [(4,)], local_shape=4)(normal(4))


JOBS = {f"table of {family}": partial(table, family) for family in FAMILIES} | {
    job.__name__: job
    for job in (
        matmul,
        convolution,
        narrow_groups,
        attention,
        wide_heads,
        sru,
        lstm_and_gru,
        chains,
        cyclic,
        long_rows,
        lookups,
        draws,
        sorts,
        transforms,
        linear_algebra,
        training,
        merged,
        sixteen_bits,
    )
}
FAULTS = {
    "data race": "y[0] = get_local_id(0);",
    "Uninitialized": "__local float t[4]; y[get_local_id(0)] = t[get_local_id(0)];",
    "Invalid read": "y[get_local_id(0)] = x[get_local_id(0) + 1];",
}


def results_of(job):
    nn.seed(0)
    jobs = JOBS | {"merged in rounds": merged_in_rounds}  # which PoCL would take minutes to build
    return [x.numpy() for x in (jobs[job]() if job in jobs else run_faulty(FAULTS[job]))]


def use_exact_and_fresh_buffers():
    """A rounded size would hide a read past the end, and a used buffer a read of what was never written."""
    device.block_size = binding.block_size = lambda byte_count: max(byte_count, 1)
    # Oclgrind loses track of what was written if a freed buffer's address is used again.
    memory.Pool.give_back = lambda pool: None


if __name__ == "__main__":
    use_exact_and_fresh_buffers()
    np.savez(sys.argv[2], *results_of(sys.argv[1]))
