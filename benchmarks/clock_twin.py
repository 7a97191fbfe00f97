"""The recipe of samples/against_the_clock.py in PyTorch. benchmarks/clock.py starts it."""

import time

STARTED = time.perf_counter() - time.process_time()

# ruff: noqa: E402
import argparse
import copy

import clock_recipe as recipe
import fashion_data
import numpy as np
import torch
from torch import nn
from torch.nn import functional


def block(in_ch: int, out_ch: int, size: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(in_ch, out_ch, size, stride, padding=1, bias=False)
    nn.init.xavier_uniform_(convolution.weight)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_ch, momentum=1 - recipe.NORM_MOMENTUM), nn.ReLU())


def make_model(width: int) -> nn.Module:
    at_14_by_14 = block(1, width, size=4, stride=2), block(width, width)
    at_7_by_7 = block(width, width), block(width, width)
    head = nn.Linear(width * 7 * 7, 10)
    for x in head.parameters():
        nn.init.zeros_(x)
    return nn.Sequential(*at_14_by_14, nn.MaxPool2d(2), *at_7_by_7, nn.Flatten(), head)


def augmented(x: torch.Tensor) -> torch.Tensor:
    """A flip and a shift for each image, as one lookup."""
    count, line = len(x), torch.arange(28, device=x.device)
    shifts = torch.randint(2 * recipe.SHIFT + 1, (2, count, 1), device=x.device)
    is_flipped = torch.rand(count, 1, device=x.device) < 0.5
    rows, columns = line + shifts[0], torch.where(is_flipped, 27 - line, line) + shifts[1]
    padded, images = functional.pad(x[:, 0], [recipe.SHIFT] * 4), torch.arange(count, device=x.device)
    return padded[images[:, None, None], rows[:, :, None], columns[:, None, :]][:, None]


def as_matrix(filters: torch.Tensor) -> torch.Tensor:
    """A view, as PyTorch's Muon takes only matrices. The order of the columns does not matter to it."""
    in_memory_order = filters if filters.is_contiguous() else filters.permute(0, 2, 3, 1)
    return in_memory_order.view(len(filters), -1)


def autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")


def train(
    model: nn.Module, images: torch.Tensor, labels: torch.Tensor, batches: torch.Tensor, compiles: bool
) -> nn.Module:
    steps, (first, *rest) = len(batches), model.parameters()
    filters, others = [x for x in rest if x.ndim == 4], [first, *(x for x in rest if x.ndim < 4)]
    matrices = [as_matrix(x.detach()) for x in filters]
    optimizers = {
        torch.optim.Muon(matrices, **recipe.MUON_OPTIONS): recipe.schedule(recipe.MUON_RATE, steps),
        torch.optim.Adam(others, eps=1e-7, fused=True): recipe.schedule(recipe.ADAM_RATE, steps),
    }
    average, share = copy.deepcopy(model), 1 - recipe.average_decay(steps)
    means, live = (
        [x for x in each.state_dict().values() if x.is_floating_point()] for each in (average, model)
    )

    def loss_of(batch: torch.Tensor) -> torch.Tensor:
        with autocast(images.device):
            logits = model(augmented(images[batch]))
            return functional.cross_entropy(logits, labels[batch], label_smoothing=recipe.SMOOTHING)

    loss_of = torch.compile(loss_of) if compiles else loss_of
    for step, batch in enumerate(batches):
        loss_of(batch).backward()
        for matrix, x in zip(matrices, filters):
            matrix.grad = as_matrix(x.grad)
        for optimizer, schedule in optimizers.items():
            optimizer.param_groups[0]["lr"] = schedule(step)
            optimizer.step()
        model.zero_grad()
        torch._foreach_lerp_(means, live, share)
    return average


def accuracy(model: nn.Module, images: np.ndarray, labels: np.ndarray, device: torch.device) -> float:
    model.eval()
    with torch.no_grad(), autocast(device):
        logits = [model(torch.tensor(part, device=device)) for part in recipe.test_batches(images)]
    return float(np.mean(torch.cat(logits).argmax(dim=1).cpu().numpy() == labels))


def main(options: argparse.Namespace) -> None:
    (images, labels), test = (fashion_data.load(part, options.data) for part in ("train", "t10k"))
    device = torch.device(options.device)
    print(f"training on {device} with {len(images):,} images", flush=True)
    torch.manual_seed(options.seed)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if device.type == "cuda" else "highest")
    model = make_model(options.width).to(device, memory_format=torch.channels_last)
    arrays = images, labels.astype(np.int64), recipe.batches(len(images), options).astype(np.int64)
    average = train(model, *(torch.tensor(x, device=device) for x in arrays), options.compile)
    recipe.report(accuracy(average, *test, device), STARTED)


if __name__ == "__main__":
    parser = recipe.parser(__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compile", action="store_true")
    main(parser.parse_args())
