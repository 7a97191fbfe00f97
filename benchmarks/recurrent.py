"""Time a training step of two LSTM or GRU layers beside PyTorch's, at several widths and in both directions.

On a GPU, litenn is in "mixed" precision, and the peer is cuDNN in a CUDA graph under autocast.
"""

import argparse
import itertools

import torch
from nets import recurrent
from timing import announce_devices, print_heading, print_row
from training import contest

KINDS = ("LSTM", "GRU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "widths", nargs="*", type=int, help="by default 96 and 256, and on a GPU 512 and 1024"
    )
    parser.add_argument("--batch", type=int, default=32)
    options, device = parser.parse_args(), announce_devices()
    precision, mode = ("mixed", "best") if device == "cuda" else ("float32", "eager")
    widths = options.widths or [96, 256, *[512, 1024] * (device == "cuda")]
    print("Milliseconds a step of 128 time steps. In brackets, litenn's time over PyTorch's.\n")
    print_heading("Layers", "Width", "Directions", f"litenn, {precision}", f"PyTorch, {mode}")
    for kind, width, directions in itertools.product(KINDS, widths, (1, 2)):
        torch.manual_seed(0)
        net = recurrent(kind, options.batch, width, bidirectional=directions == 2)
        for ours, theirs in zip(net.ours.trainables(), net.theirs.parameters(), strict=True):
            ours.assign(theirs.detach().numpy())
        print_row(kind, width, directions, *contest(net, precision, [mode], device))


if __name__ == "__main__":
    main()
