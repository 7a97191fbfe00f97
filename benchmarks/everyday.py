"""Time sorts and Fourier transforms beside eager PyTorch's, after checking that the results are the same."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from timing import announce_devices, our_ms, print_heading, print_row, their_ms

import litenn as nn

Case = tuple[str, tuple[int, int], Callable[[nn.Tensor], Any], Callable[[torch.Tensor], Any]]


def topk(shape: tuple[int, int], k: int) -> Case:
    return f"topk of {k}", shape, lambda x: nn.topk(x, k)[0], lambda x: torch.topk(x, k).values


def argsort(shape: tuple[int, int]) -> Case:
    return "argsort", shape, nn.argsort, partial(torch.argsort, dim=-1, stable=True)


def rfft(shape: tuple[int, int]) -> Case:
    return "rfft", shape, nn.rfft, lambda x: torch.view_as_real(torch.fft.rfft(x))


def stft(shape: tuple[int, int], n_fft: int, hop: int, device: str) -> Case:
    their_window = torch.hann_window(n_fft, device=device)
    our_window = nn.tensor(their_window.cpu().numpy())

    def ours(x: nn.Tensor) -> nn.Tensor:
        x = nn.tensor(x, requires_grad=True)
        return nn.grad(nn.square(nn.stft(x, n_fft, hop, our_window)).sum(), [x])[0]

    def theirs(x: torch.Tensor) -> torch.Tensor:
        x = x.detach().requires_grad_()
        spectrum = torch.view_as_real(torch.stft(x, n_fft, hop, window=their_window, return_complex=True))
        return torch.autograd.grad(spectrum.square().sum(), x)[0]

    return f"stft with n_fft {n_fft:,} and hop {hop}, forward and backward", shape, ours, theirs


def cases(device: str) -> Iterator[Case]:
    yield from (topk((1, 50257), 50), topk((256, 1000), 5))
    yield from map(argsort, [(4096, 16), (256, 1000), (1, 1_000_000)])
    yield from (stft((4, 16384), 1024, 256, device), stft((16, 16000), 400, 160, device))
    yield from map(rfft, [(256, 1024), (64, 4096), (4, 44100), (1, 1 << 20), (1, 100_003)])


def main() -> None:
    device, rng = announce_devices(), np.random.default_rng(0)
    print("Milliseconds a call. In brackets, litenn's time over PyTorch's.\n")
    print_heading("Op", "Rows × length", "litenn, jit", "litenn, eager", "PyTorch, eager")
    for name, shape, ours, theirs in cases(device):
        array = rng.standard_normal(shape, np.float32)
        x, twin, jitted = nn.tensor(array), torch.tensor(array, device=device), nn.jit(ours)
        expected = theirs(twin).cpu().numpy()
        tolerance = 1e-5 * np.abs(expected).max() if expected.dtype.kind == "f" else 0
        for each in (jitted, ours):
            np.testing.assert_allclose(each(x).numpy(), expected, rtol=0, atol=tolerance)
        peer = their_ms(partial(theirs, twin), device)
        times = [our_ms(partial(each, x)) for each in (jitted, ours)]
        cells = [f"{time:.3f} ({time / peer:.2f})" for time in times]
        print_row(name, "{:,} × {:,}".format(*shape), *cells, f"{peer:.3f}")


if __name__ == "__main__":
    main()
