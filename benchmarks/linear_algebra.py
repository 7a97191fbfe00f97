"""Time `nn.linalg` beside PyTorch, on many small matrices and on a large one, and compare their errors."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from nets import normal
from timing import announce_devices, our_ms, print_heading, print_row, their_ms

import litenn as nn

SHAPES = ("10000x8x8", "512x512")


def functions(linalg: Any, triangular: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    """Each takes a general matrix, a positive definite one, its factor, one column and a square of them."""
    return {
        "solve, one column": lambda a, s, factor, column, square: [linalg.solve(a, column)],
        "solve, N columns": lambda a, s, factor, column, square: [linalg.solve(a, square)],
        "inv": lambda a, *_: [linalg.inv(a)],
        "slogdet": lambda a, *_: linalg.slogdet(a)[::-1],
        "cholesky": lambda a, s, *_: [linalg.cholesky(s)],
        "solve_triangular, one column": lambda a, s, factor, column, square: [triangular(factor, column)],
        "solve_triangular, N columns": lambda a, s, factor, column, square: [triangular(factor, square)],
        "eigh": lambda a, s, *_: linalg.eigh(s),
    }


OURS = functions(nn.linalg, nn.linalg.solve_triangular)
THEIRS = functions(torch.linalg, partial(torch.linalg.solve_triangular, upper=False))


def arrays_for(shape: list[int]) -> list[np.ndarray]:
    a, size = normal(*shape), shape[-1]
    definite = a @ a.swapaxes(-1, -2) / size + np.eye(size, dtype=np.float32)
    return [a, definite, np.linalg.cholesky(definite), normal(*shape[:-1], 1), normal(*shape, seed=1)]


def error(found: np.ndarray, exact: np.ndarray, count: int) -> float:
    """The median over the matrices, relative to the norm of each one's result."""
    norms = (np.linalg.norm(x.reshape(count, -1), axis=1) for x in (found - exact, exact))
    return float(np.median(np.divide(*norms)))


def compare(shape: list[int], name: str, device: str) -> None:
    arrays = arrays_for(shape)
    ours = partial(nn.jit(OURS[name]), *map(nn.tensor, arrays))
    theirs = partial(THEIRS[name], *(torch.tensor(x, device=device) for x in arrays))
    exact = THEIRS[name](*(torch.tensor(x).double() for x in arrays))[0].numpy()
    errors = (
        error(x, exact, arrays[0][..., 0, 0].size) for x in (ours()[0].numpy(), theirs()[0].cpu().numpy())
    )
    our, their = our_ms(ours), their_ms(theirs, device)
    times = f"{our:.3g}", f"{their:.3g} (**{our / their:.2f}**)"
    print_row(" × ".join(map(str, shape)), name, *times, " / ".join(f"{x:.1e}" for x in errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, help=f"by default, {' '.join(SHAPES)}")
    shapes, device = parser.parse_args().shapes, announce_devices()
    print("Milliseconds. In brackets, litenn's time over PyTorch's. Errors are against float64.\n")
    print_heading("Shape", "Function", "litenn, jit", "PyTorch", "Errors of each")
    for shape in shapes:
        for name in OURS:
            compare([*map(int, shape.split("x"))], name, device)


if __name__ == "__main__":
    main()
