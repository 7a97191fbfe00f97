"""Random numbers, drawn on the device. The host only counts the draws since the last seed."""

import hashlib
import math
import secrets
import struct
import threading
from pathlib import Path

from litenn.backend import discovery
from litenn.backend.device import Device
from litenn.compiler.codegen import helpers
from litenn.core.arrays import ShapeLike, as_array, as_shape
from litenn.core.context import context
from litenn.core.operation import interpretable, named, on_host, operation
from litenn.core.tensor import Tensor, TensorLike, as_tensor, wrap
from litenn.graph import FLOAT32, INT32, Shape
from litenn.ops.arguments import as_int, check_rate
from litenn.ops.checks import report_any, unchecked
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import Elementwise, as_float, setting_of
from litenn.ops.elementwise.unary import cos, exp, isfinite, log, log1p, sqrt
from litenn.ops.shape.creation import filled, positions

helpers.define_file(Path(__file__).with_name("random.cl"))

_UNIFORM = Elementwise("uniform", "random_uniform({0}, {1}, {2})", cost=24, dtype=FLOAT32)
_FINE_UNIFORM = Elementwise("uniform", "random_fine_uniform({0}, {1}, {2})", cost=24, dtype=FLOAT32)
_BITS = Elementwise("random", "random_bits({0}, {1}, {2})", cost=24)
# The high and low bits make a 64-bit number, whose remainder favours no value measurably.
_BELOW = Elementwise("below", "upsample((uint){0}, (uint){1}) % (uint){2}", cost=30)


class Stream:
    """The whole random state: a seed, and how many draws have been made from it."""

    def __init__(self, seed: int, draws: int = 0) -> None:
        self.seed, self.draws = seed, draws
        self.rank = 0  # processes that train together draw different numbers from the same seed
        self.resumption: object = None  # stands for the checkpoint that it goes on from, if any
        self._lock = threading.Lock()

    def restart(self, seed: int, draws: int = 0, resumption: object = None) -> tuple[()]:
        with self._lock:
            self.seed, self.draws, self.resumption = seed, draws, resumption
        return ()

    def take_back_draw(self, resumption: object) -> None:
        """Forget a draw that the checkpoint had counted already, unless the stream has been set since."""
        with self._lock:
            if resumption is not None and resumption is self.resumption:
                self.draws -= 1

    def next_key(self) -> tuple[int, int]:
        with self._lock:
            self.draws += 1
            return _key(f"{self.seed} {self.draws}" + (f" {self.rank}" if self.rank else ""))


stream = Stream(secrets.randbits(63))


def seed(n: int) -> None:
    """Restart the random numbers from the int `n`. It gives the same uniform numbers on every device."""
    value = int(as_int("seed", "the seed", n))
    on_host(lambda: stream.restart(value))


@operation
def rand(shape: ShapeLike) -> Tensor:
    """Numbers drawn evenly from [0, 1), in this `shape`."""
    return uniform(as_shape(shape), discovery.get_current())


@operation
def randn(shape: ShapeLike) -> Tensor:
    """Numbers drawn from the standard normal distribution, in this `shape`."""
    radius = sqrt(-2 * log(1 - rand(shape)))  # Box and Muller's transform
    return radius * cos(2 * math.pi * rand(shape))


@operation
def randint(low: int, high: int, shape: ShapeLike) -> Tensor:
    """Integers drawn evenly from `low` up to but not including `high`, in this `shape`."""
    low, high = as_int("randint", "low", low), as_int("randint", "high", high)
    if not 0 < high - low < 2**32:
        raise ValueError(f"randint: there must be between 1 and 2**32 - 1 integers from {low} up to {high}")
    as_array([low, high - 1])  # raises unless they fit int32
    sizes, device = as_shape(shape), discovery.get_current()
    span = as_tensor((high - low + 2**31) % 2**32 - 2**31, device)  # the bits of a uint
    with unchecked():  # a draw above 2³¹ wraps around, and the sum wraps back
        return low + _BELOW(_draw(_BITS, sizes, device), _draw(_BITS, sizes, device), span)


@operation
def categorical(logits: TensorLike) -> Tensor:
    """One index for each row of the last axis, drawn with the probabilities softmax(`logits`).

    A logit of -inf is never drawn. A row with NaN, +inf or only -inf raises at the next host read.

    >>> nn.categorical([[-np.inf, 3.0], [0.0, -np.inf]])
    tensor([1, 0], dtype=int32)
    """
    logits = as_float(logits).detach()
    if not logits.ndim or not logits.shape[-1]:
        raise ValueError(f"categorical: logits of shape {logits.shape} have no last axis to draw from")
    largest = named(logits.max(-1, keepdims=True), "row_max")
    report_any("categorical", ~isfinite(largest), "a row of logits holds NaN or +inf, or nothing but -inf")
    # A race: each class waits for an exponential time, at a rate of its probability. The first one wins.
    wait = named(2.0**-33 - log1p(-_draw(_FINE_UNIFORM, logits.shape, logits.device)), "wait")
    return named(exp(logits - largest) / wait, "speed").argmax(-1)


@operation
def dropout(x: TensorLike, rate: float, seed: int | None = None) -> Tensor:
    """Zero elements with probability `rate`, and scale the rest by 1 / (1 - rate). A seed fixes the mask."""
    check_rate("dropout", "rate", rate)
    if isinstance(seed, bool):
        raise TypeError(
            f"the third argument of dropout is a seed, so {seed} would drop the same elements at every call. "
            "Leave it out, and for a layer that follows the training mode use nn.Dropout"
        )
    x = as_float(x)
    if rate == 0:
        return x.astype(FLOAT32)
    is_dropped = named(uniform(x.shape, x.device, seed) < setting_of(rate, "rate", x.device), "is_dropped")
    return where(is_dropped, 0.0, x * setting_of(1 / (1 - rate), "kept_scale", x.device))


def random_bits(shape: Shape, device: Device) -> Tensor:
    return _draw(_BITS, shape, device)


def uniform(shape: Shape, device: Device, seed: int | None = None) -> Tensor:
    return _draw(_UNIFORM, shape, device, seed)


def _draw(formula: Elementwise, shape: Shape, device: Device, seed: int | None = None) -> Tensor:
    if seed is None:
        key = _fresh_key(device)
    else:
        key = [as_tensor(word, device) for word in _key(str(as_int("dropout", "seed", seed)))]
    return named(formula(*(named(word, "seed") for word in key), positions(shape, device)), "draw")


def _fresh_key(device: Device) -> list[Tensor]:
    trace = context.trace
    if trace is None or not trace.draws_outside:
        return [wrap(node) for node in on_host(stream.next_key, (INT32, INT32))(device)]
    with trace.outside():
        key = _fresh_key(device)
    return key if trace.position is None else key_of_step(key, wrap(trace.position))


@interpretable
def key_of_step(key: list[Tensor], time: Tensor) -> list[Tensor]:
    """A loop or a batch counts on from its key. It scrambles that first, as one around it has counted too."""
    first, second = key
    with unchecked():
        return [_BITS(first, second, filled(0, time)), second + time]


def _key(text: str) -> tuple[int, int]:
    """Two int32s, unrelated for texts that differ at all."""
    first, second = struct.unpack("<ii", hashlib.blake2b(text.encode(), digest_size=8).digest())
    return first, second
