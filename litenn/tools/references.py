"""Ops in plain NumPy, against which `litenn doctor` checks a device."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def softmax(x: Array) -> Array:
    return np.asarray(np.exp(x) / np.exp(x).sum(-1, keepdims=True))


def normalized(x: Array) -> Array:
    return np.asarray((x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5))


def windows(images: Array, size: int, padding: int = 0, stride: int = 1) -> Array:
    """(N, C, down, across, size, size)."""
    padded = np.pad(images, ((0, 0), (0, 0), (padding, padding), (padding, padding)))
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def causal_attention(q: Array, k: Array, v: Array) -> Array:
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    return np.asarray(softmax(np.where(np.tri(q.shape[-2]), scores, -np.inf)) @ v)


def lstm(from_input: Array, weight: Array) -> Array:
    """Of the input's part of the gates (T, B, 4, H), and the states' weight (4, H, H)."""
    outputs, c = [np.zeros_like(from_input[0, :, 0])], 0
    for x in from_input:
        admit, forget, candidate, reveal = x.swapaxes(0, 1) + outputs[-1] @ weight.swapaxes(1, 2)
        c = _sigmoid(forget) * c + _sigmoid(admit) * np.tanh(candidate)
        outputs.append(_sigmoid(reveal) * np.tanh(c))
    return np.stack(outputs[1:])


def gru(from_input: Array, weight: Array) -> Array:
    """As `lstm`, with three gates."""
    outputs = [np.zeros_like(from_input[0, :, 0])]
    for x in from_input:
        by_reset, by_keep, recalled = outputs[-1] @ weight.swapaxes(1, 2)
        candidate = np.tanh(x[:, 2] + _sigmoid(x[:, 0] + by_reset) * recalled)
        outputs.append(candidate + _sigmoid(x[:, 1] + by_keep) * (outputs[-1] - candidate))
    return np.stack(outputs[1:])


def sru(u: Array, bias: Array) -> Array:
    """Of (T, B, H, 4) and (2, H)."""
    outputs, c = [], 0
    for candidate, forget, reset, skip in np.moveaxis(u, 3, 1):
        c = candidate + _sigmoid(forget + bias[0]) * (c - candidate)
        outputs.append(skip + _sigmoid(reset + bias[1]) * (np.tanh(c) - skip))
    return np.stack(outputs)


def tanh_recurrence(xs: Array, weight: Array) -> Array:
    outputs = [xs[0]]
    for x in xs:
        outputs.append(np.tanh(outputs[-1] @ weight + x))
    return np.stack(outputs[1:])


def conv2d(x: Array, weight: Array) -> Array:
    return np.asarray(np.einsum("ncyxji,ocji->noyx", windows(x, 3, 1), weight, optimize=True))


def cyclic_convroll(x: Array) -> Array:
    turns = [np.rot90(np.roll(x, -turn * len(x) // 4, 0), -turn, (2, 3)) for turn in range(4)]
    return np.concatenate(turns, 1)


def rfft(x: Array) -> Array:
    spectrum = np.fft.rfft(x)
    return np.stack([spectrum.real, spectrum.imag], -1)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))
