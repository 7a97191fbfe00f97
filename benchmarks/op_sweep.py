"""Time every family of ops, forward and backward, beside PyTorch, and list the worst ratios."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from nets import normal
from op_cases import Case, all_cases
from steps import as_cuda_graph
from timing import announce_devices, our_ms, print_heading, print_row, their_ms

import litenn as nn

WORST_SHOWN = 8
TOLERANCES = {False: 5e-3, True: 0.1}  # of a result's norm, in float32 and in "mixed"

Passes = Callable[[], Sequence[Any]]  # gives the result, and then the gradients


def their_passes(case: Case, arrays: list[np.ndarray], device: str) -> tuple[Passes, np.ndarray]:
    """With the gradient that the backward pass starts from."""
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    inputs = [torch.tensor(x, device=device, requires_grad=x.dtype == np.float32) for x in arrays]

    def forward() -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=case.is_mixed, cache_enabled=False):
            return (case.theirs or case.ours)(*inputs).float()

    def passes() -> Sequence[torch.Tensor]:
        result = forward()
        return [result.detach(), *torch.autograd.grad(result, [x for x in inputs if x.requires_grad], start)]

    seed = normal(*forward().shape, seed=9)
    start = torch.tensor(seed, device=device)
    return as_cuda_graph(passes) if device == "cuda" and case.suits_graph else passes, seed


def our_passes(case: Case, arrays: list[np.ndarray], seed: np.ndarray) -> Passes:
    op, precision = case.ours, "mixed" if case.is_mixed else "float32"

    @nn.jit
    def passes(start: nn.Tensor, *values: nn.Tensor) -> Sequence[nn.Tensor]:
        inputs = [nn.tensor(x, requires_grad=True) if x.dtype == np.float32 else x for x in values]
        with nn.precision(precision):
            result = op(*inputs)
            return [result.detach(), *nn.grad(result, [x for x in inputs if x.requires_grad], start)]

    return partial(passes, *map(nn.tensor, (seed, *arrays)))


def both_sides(case: Case, device: str) -> tuple[Passes, Passes]:
    """Ours and theirs, which must give the same."""
    arrays = [normal(*x, seed=at) if isinstance(x, tuple) else x for at, x in enumerate(case.inputs)]
    theirs, seed = their_passes(case, arrays, device)
    ours = our_passes(case, arrays, seed)
    for our, their in zip(ours(), theirs(), strict=True):
        expected = their.cpu().numpy()
        error = np.linalg.norm(our.numpy() - expected) / np.linalg.norm(expected)
        assert error < TOLERANCES[case.is_mixed], f"{case.name}: the two sides differ by {error:.2g}"
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="only the ops whose name has one of these")
    words, device, ratios = parser.parse_args().words, announce_devices(), {}
    print("Milliseconds for both passes. In brackets, litenn's time over PyTorch's.\n")
    print_heading("Op", "litenn, jit", "PyTorch, eager" + " in a CUDA graph" * (device == "cuda"))
    for case in all_cases(on_gpu=not nn.devices.get_current().traits.is_cpu):
        if any(word in case.name for word in words):
            our, their = both_sides(case, device)
            ours, theirs = our_ms(our), their_ms(their, device)
            ratios[case.name] = ours / theirs
            print_row(case.name, f"{ours:.3g}", f"{theirs:.3g} (**{ours / theirs:.2f}**)")
    print()
    print_heading("The worst", "Ratio")
    for name in sorted(ratios, key=ratios.__getitem__, reverse=True)[:WORST_SHOWN]:
        print_row(name, f"{ratios[name]:.2f}")


if __name__ == "__main__":
    main()
