"""Train a convolutional net on Fashion-MNIST against the clock, with Muon and an average of the weights.

The clock runs from the start of the process, so compiling counts. The inner layers have filters of one shape,
so Muon needs few kernels. The images stay on the device, and a step is one jitted call.
"""

import time

STARTED = time.perf_counter() - time.process_time()  # so far, the interpreter has only been starting

# ruff: noqa: E402
import sys

import clock_recipe as recipe
import fashion_data
import numpy as np

import litenn as nn


def block(in_ch: int, out_ch: int, size: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2D(in_ch, out_ch, size, stride, padding=1, use_bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2D(out_ch, momentum=recipe.NORM_MOMENTUM), nn.relu)


def make_model(width: int) -> nn.Module:
    at_14_by_14 = block(1, width, size=4, stride=2), block(width, width)
    at_7_by_7 = block(width, width), block(width, width)
    head = nn.Dense(width * 7 * 7, 10, weight_init=nn.zeros)
    return nn.Sequential(*at_14_by_14, nn.max_pool2d, *at_7_by_7, nn.flatten, head)


def train(model: nn.Module, images: nn.Tensor, labels: nn.Tensor, batches: np.ndarray) -> nn.Module:
    """`batches` has the indices of each step's images. It returns the average of the model."""
    steps, (first, *rest) = len(batches), model.trainables()
    filters, others = [x for x in rest if x.ndim == 4], [first, *(x for x in rest if x.ndim < 4)]
    optimizers = [
        nn.optim.Muon(filters, lr=recipe.schedule(recipe.MUON_RATE, steps), **recipe.MUON_OPTIONS),
        nn.optim.Adam(others, lr=recipe.schedule(recipe.ADAM_RATE, steps)),
    ]
    average = nn.Average(model, recipe.average_decay(steps))

    @nn.jit
    def step(batch: nn.Tensor) -> None:
        x = nn.augment.crop(nn.augment.flip(images[batch]), 28, padding=recipe.SHIFT)
        nn.cross_entropy(model(x), labels[batch], label_smoothing=recipe.SMOOTHING).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        average.update()

    for batch in batches:
        step(batch)
    return average


def accuracy(model: nn.Module, images: np.ndarray, labels: np.ndarray) -> float:
    model.set_training(False)
    predict = nn.jit(model)
    with nn.no_grad():
        logits = [predict(part) for part in recipe.test_batches(images)]
    return float(np.mean(np.concatenate([x.numpy() for x in logits]).argmax(axis=1) == labels))


def main() -> None:
    options = recipe.parser(__doc__).parse_args()
    (images, labels), test = (fashion_data.load(part, options.data) for part in ("train", "t10k"))
    device = nn.devices.get_current()
    print(f"training on {device.name} with {len(images):,} images", flush=True)
    nn.seed(options.seed)
    with nn.precision("float32" if device.traits.is_cpu else "mixed"):
        batches = recipe.batches(len(images), options)
        average = train(make_model(options.width), nn.tensor(images), nn.tensor(labels, "int32"), batches)
        recipe.report(accuracy(average, *test), STARTED)


if __name__ == "__main__":
    try:
        main()
    except (fashion_data.DataError, nn.DeviceError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
