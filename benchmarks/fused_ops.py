"""Time the fused ops against PyTorch's composed forms and the copy bandwidth, and the SRU against an LSTM."""

import argparse
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from steps import as_cuda_graph
from timing import announce_devices, copied_bytes_per_ms, our_ms, print_heading, their_ms

import litenn as nn

CHANNELS, SIDE = 64, 32
STEPS, BATCH, WIDTH, LAYERS = 128, 32, 256, 2
SAMPLE_STRIDE = 1009  # results are compared at every so many elements


class Op(NamedTuple):
    name: str
    ours: Callable[..., nn.Tensor]
    theirs: Callable[..., torch.Tensor]
    shapes: Sequence[tuple[int, ...]]
    is_linear: bool = False  # then the backward pass reads nothing but the gradient


def their_snake(x: torch.Tensor, alpha: torch.Tensor) -> torch.Tensor:
    alpha = alpha[:, None, None]
    return x + torch.sin(alpha * x) ** 2 / alpha


def their_bias_act(activation: Callable[..., torch.Tensor], x: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return activation(x + b[:, None, None]) * math.sqrt(2)


def their_slice(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x.rot90(turn, (2, 3)) for turn in range(4)])


def their_roll(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x.roll(-turn * len(x) // 4, 0) for turn in range(4)], 1)


def their_convroll(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x.roll(-turn * len(x) // 4, 0).rot90(-turn, (2, 3)) for turn in range(4)], 1)


def their_rms_pool(x: torch.Tensor) -> torch.Tensor:
    return x.unflatten(0, (4, -1)).square().mean(0).sqrt()


def ops(megabytes: int) -> Iterator[Op]:
    """Each op's largest array has this size."""
    features = CHANNELS * SIDE * SIDE
    batch = (megabytes << 20) // (4 * features)
    maps, quarter = (batch, CHANNELS, SIDE, SIDE), (batch // 4, CHANNELS, SIDE, SIDE)
    yield Op("snake", nn.snake, their_snake, [maps, (CHANNELS,)])
    functions = torch.nn.functional
    for act, theirs in (
        ("lrelu", partial(functions.leaky_relu, negative_slope=0.2)),
        ("swish", functions.silu),
    ):
        ours = partial(nn.fused_bias_act, act=act)
        yield Op(f"fused_bias_act, {act}", ours, partial(their_bias_act, theirs), [maps, (CHANNELS,)])
    yield Op("cyclic_slice", nn.cyclic_slice, their_slice, [quarter], is_linear=True)
    yield Op("cyclic_roll", nn.cyclic_roll, their_roll, [(batch // 4, features)], is_linear=True)
    yield Op("cyclic_convroll", nn.cyclic_convroll, their_convroll, [quarter], is_linear=True)
    yield Op("cyclic_pool, rms", partial(nn.cyclic_pool, op="rms"), their_rms_pool, [(batch, features)])


def compare_op(op: Op, device: str, bandwidth: float) -> str:
    their_inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in op.shapes]
    their_grad = torch.randn_like(op.theirs(*their_inputs))
    grad, *inputs = [nn.tensor(x.detach().cpu().numpy()) for x in (their_grad, *their_inputs)]

    def theirs() -> list[torch.Tensor]:
        y = op.theirs(*their_inputs)
        return [y.detach(), *torch.autograd.grad(y, their_inputs, their_grad)]

    def ours(grad: nn.Tensor, *inputs: nn.Tensor) -> list[nn.Tensor]:
        leaves = [nn.tensor(x, requires_grad=True) for x in inputs]
        y = op.ours(*leaves)
        return [y.detach(), *nn.grad(y, leaves, grad)]

    # Two recordings, or the passes would fuse into one kernel, as they cannot in a net.
    forward = partial(nn.jit(op.ours), *inputs)
    backward = partial(nn.jit(lambda *arrays: ours(*arrays)[1:]), grad, *inputs)
    for found, expected in zip([forward(), *backward()], theirs(), strict=True):
        stride = SAMPLE_STRIDE if found.size > CHANNELS else 1
        sample = expected.flatten()[::stride].cpu().numpy()
        tolerance = 1e-3 * np.abs(sample).max()
        np.testing.assert_allclose(found.reshape(-1)[::stride], sample, atol=tolerance, err_msg=op.name)

    eager, composed = our_ms(partial(ours, grad, *inputs)), their_ms(theirs, device)
    there, back = our_ms(forward), our_ms(backward)
    moved = 4 * (inputs[0].size + grad.size)
    moved_back = moved if op.is_linear else moved + 4 * inputs[0].size
    return (
        f"| {op.name} | {composed:.3g} | {eager:.3g} ({composed / eager:.1f}×) "
        f"| {there + back:.3g} ({composed / (there + back):.1f}×) "
        f"| {moved / there / bandwidth:.0%} | {moved_back / back / bandwidth:.0%} |"
    )


def compare_recurrences(device: str, precision: str) -> str:
    their_x = torch.randn(STEPS, BATCH, WIDTH, device=device, requires_grad=True)
    their_grad = torch.randn_like(their_x)
    x, grad = (nn.tensor(each.detach().cpu().numpy()) for each in (their_x, their_grad))
    sru, lstm = nn.SRU(WIDTH, WIDTH, LAYERS), torch.nn.LSTM(WIDTH, WIDTH, LAYERS).to(device)
    torch.backends.cudnn.allow_tf32 = precision == "tf32"

    @nn.jit
    def ours(x: nn.Tensor, grad: nn.Tensor) -> list[nn.Tensor]:
        leaf = nn.tensor(x, requires_grad=True)
        h, _ = sru(leaf)
        return [h.detach(), *nn.grad(h, [leaf, *sru.trainables()], grad)]

    def theirs() -> torch.Tensor:
        return torch.autograd.grad(lstm(their_x)[0], [their_x, *lstm.parameters()], their_grad)[0]

    with nn.precision(precision):
        sru_ms = our_ms(partial(ours, x, grad))
    steps = [theirs, as_cuda_graph(theirs)] if device == "cuda" else [theirs]
    cells = [f"{ms:.3g} ({ms / sru_ms:.1f}×)" for ms in (their_ms(step, device) for step in steps)]
    return f"| {precision} | {sru_ms:.3g} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--megabytes", type=int, default=256, choices=(4, 16, 64, 256), help="of each op's largest array"
    )
    megabytes = parser.parse_args().megabytes
    device = announce_devices()
    on_cuda = device == "cuda"
    torch.manual_seed(0)

    bandwidth = copied_bytes_per_ms(megabytes)
    print(f"\nForward plus backward on {megabytes} MB, in ms. A copy moves {bandwidth / 1e6:,.0f} GB/s.\n")
    print_heading("Op", "PyTorch", "litenn, eager", "litenn, `jit`", "Forward / copy", "Backward / copy")
    for op in ops(megabytes):
        print(compare_op(op, device, bandwidth), flush=True)

    print(f"\nForward plus backward of {LAYERS} layers of {WIDTH}, {STEPS} steps × {BATCH}, in ms.\n")
    print_heading("Precision", "SRU, `jit`", "PyTorch's LSTM", *["The same as a CUDA graph"] * on_cuda)
    for precision in ("float32", "tf32") if on_cuda else ("float32",):
        print(compare_recurrences(device, precision), flush=True)


if __name__ == "__main__":
    main()
