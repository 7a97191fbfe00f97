"""Time causal attention in bfloat16 against PyTorch's flash kernel."""

from functools import partial

import numpy as np
import torch
from steps import as_cuda_graph
from timing import announce_devices, our_ms, print_heading, print_row, their_ms
from torch.nn.attention import SDPBackend, sdpa_kernel

import litenn as nn

BATCH, HEADS, TOKENS = 32, 8, 512
HEAD_SIZES = 32, 64, 128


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
    for found, expected in zip(step(), theirs(), strict=True) if not dropout else ():
        exact = expected.swapaxes(1, 2).float().cpu().numpy()
        assert np.linalg.norm(found.numpy().astype(np.float32) - exact) < 0.01 * np.linalg.norm(exact)
    return [our_ms(step), their_ms(as_cuda_graph(theirs) if device == "cuda" else theirs, device)]


def main() -> None:
    device = announce_devices()
    print(f"\nForward plus backward for {BATCH} × {HEADS} heads of {TOKENS} tokens, in ms.\n")
    print_heading("Head size", "Dropout", "litenn, `jit`", "PyTorch's flash kernel", "Ratio")
    for dropout in (0.0, 0.1) if device == "cuda" else (0.0,):
        for head_size in HEAD_SIZES:
            ours, theirs = compare_attention(device, head_size, dropout)
            print_row(head_size, dropout, f"{ours:.3g}", f"{theirs:.3g}", f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
