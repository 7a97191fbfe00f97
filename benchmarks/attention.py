"""Time causal attention against PyTorch: in bfloat16 against its flash kernel, in windows, and in groups."""

from functools import partial

import numpy as np
import torch
from steps import as_cuda_graph
from timing import announce_devices, our_ms, print_heading, print_row, their_ms
from torch.nn.attention import SDPBackend, sdpa_kernel

import litenn as nn

BATCH, HEADS, TOKENS = 32, 8, 512
HEAD_SIZES = 32, 64, 128
OPTIONS = [  # the heads and the lengths of queries and keys, and the window
    *(((8, 8), (length, length), 256) for length in (1024, 2048, 4096, 8192)),
    *(((32, key_heads), (2048, 2048), None) for key_heads in (32, 8, 1)),
    *(((32, key_heads), (1, 16_384), None) for key_heads in (32, 8, 1)),
]


def compare_attention(device: str, head_size: int, dropout: float = 0.0) -> list[float]:
    """Our ms and PyTorch's for both passes. q, k and v are views of one array, as after one Dense layer."""
    joint = torch.randn(BATCH, TOKENS, 3, HEADS, head_size, device=device, dtype=torch.bfloat16)
    grad = torch.randn_like(joint[:, :, 0].contiguous())

    def theirs() -> list[torch.Tensor]:
        inputs = [joint[:, :, n].swapaxes(1, 2).requires_grad_() for n in range(3)]
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            out = torch.nn.functional.scaled_dot_product_attention(*inputs, None, dropout, is_causal=True)
        return [out.detach(), *torch.autograd.grad(out, inputs, grad.swapaxes(1, 2))]

    @nn.jit
    def ours(joint: nn.Tensor, grad: nn.Tensor) -> list[nn.Tensor]:
        inputs = [nn.tensor(joint[:, :, n].swapaxes(1, 2), requires_grad=True) for n in range(3)]
        out = nn.attention(*inputs, causal=True, dropout=dropout)
        results = out.detach(), *nn.grad(out, inputs, grad.swapaxes(1, 2))
        return [x.swapaxes(1, 2) for x in results]

    step = partial(ours, *(nn.tensor(x.float().cpu().numpy(), "bfloat16") for x in (joint, grad)))
    if not dropout:
        assert_same(step(), [x.swapaxes(1, 2) for x in theirs()])
    return [our_ms(step), their_ms(as_cuda_graph(theirs) if device == "cuda" else theirs, device)]


def compare_options(
    device: str, heads: tuple[int, int], lengths: tuple[int, int], window: int | None
) -> list[float]:
    """For both passes, or for the first alone if there is one query. PyTorch gets a window as a mask."""
    dtype, batch = ("bfloat16", 4) if device == "cuda" else ("float32", 1)
    shapes = [(batch, heads[side], lengths[side], 64) for side in (0, 1, 1, 0)]
    *inputs, grad = (torch.randn(shape, device=device, dtype=getattr(torch, dtype)) for shape in shapes)
    trains, mask = lengths[0] > 1, None
    if window:
        mask = torch.ones(lengths, dtype=torch.bool, device=device).tril().triu(1 - window)

    def theirs() -> list[torch.Tensor]:
        leaves = [x.detach().requires_grad_(trains) for x in inputs]
        out = torch.nn.functional.scaled_dot_product_attention(
            *leaves, mask, is_causal=trains and not window, enable_gqa=heads[0] > heads[1]
        )
        return [out.detach(), *(torch.autograd.grad(out, leaves, grad) if trains else ())]

    @nn.jit
    def ours(grad: nn.Tensor, *inputs: nn.Tensor) -> list[nn.Tensor]:
        leaves = [nn.tensor(x, requires_grad=trains) for x in inputs]
        out = nn.attention(*leaves, causal=True, window=window)
        return [out.detach(), *(nn.grad(out, leaves, grad) if trains else ())]

    step = partial(ours, *(nn.tensor(x.float().cpu().numpy(), dtype) for x in (grad, *inputs)))
    assert_same(step(), theirs())
    return [our_ms(step), their_ms(as_cuda_graph(theirs) if device == "cuda" else theirs, device)]


def assert_same(ours: list[nn.Tensor], theirs: list[torch.Tensor]) -> None:
    for found, expected in zip(ours, theirs, strict=True):
        exact = expected.float().cpu().numpy()
        assert np.linalg.norm(found.numpy().astype(np.float32) - exact) < 0.01 * np.linalg.norm(exact)


def main() -> None:
    device = announce_devices()
    print(f"\nForward plus backward for {BATCH} × {HEADS} heads of {TOKENS} tokens, in ms.\n")
    print_heading("Head size", "Dropout", "litenn, `jit`", "PyTorch's flash kernel", "Ratio")
    for dropout in (0.0, 0.1) if device == "cuda" else (0.0,):
        for head_size in HEAD_SIZES:
            ours, theirs = compare_attention(device, head_size, dropout)
            print_row(head_size, dropout, f"{ours:.3g}", f"{theirs:.3g}", f"{ours / theirs:.2f}")
    print("\nWindows and grouped heads of size 64, in ms. A lone query has no backward pass.\n")
    print_heading("Heads of q and k", "Queries and keys", "Window", "litenn, `jit`", "PyTorch", "Ratio")
    for options in OPTIONS:
        ours, theirs = compare_options(device, *options)
        print_row(*options, f"{ours:.3g}", f"{theirs:.3g}", f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
