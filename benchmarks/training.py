"""Time a training step in litenn and in PyTorch, in one run, on the current device."""

import argparse

import numpy as np
import torch
from nets import NETS, Size
from steps import make_net, our_step, their_step
from timing import measure

import litenn as nn

STEPS_COMPARED = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=list(NETS), help=f"any of {', '.join(NETS)}")
    device = nn.devices.get_current()
    on_gpu = not device.traits.is_cpu
    torch_device = "cuda" if on_gpu and torch.cuda.is_available() else "cpu"
    torch_wait = torch.cuda.synchronize if torch_device == "cuda" else lambda: None
    print(f"litenn on {device.name}; PyTorch {torch.__version__} on {torch_device}")
    print("| Net | litenn, ms | PyTorch, ms | Ratio |\n|---|---|---|---|")
    for name in parser.parse_args().nets:
        net = make_net(name, Size(on_gpu))
        ours, theirs = our_step(net), their_step(net, torch_device)
        losses = [(ours().item(), theirs().item()) for _ in range(STEPS_COMPARED)]
        np.testing.assert_allclose(*zip(*losses), rtol=1e-2, err_msg=f"{name}: the losses differ")
        our_ms = measure(ours, nn.devices.wait).milliseconds
        their_ms = measure(theirs, torch_wait).milliseconds
        print(f"| {name} | {our_ms:.3g} | {their_ms:.3g} | {our_ms / their_ms:.2f} |", flush=True)


if __name__ == "__main__":
    main()
