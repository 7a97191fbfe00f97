"""Time a training step without `jit`, beside PyTorch's eager one, in float32."""

import numpy as np
from nets import Size
from steps import make_net, our_step, their_step
from timing import announce_devices, our_ms, print_heading, print_row, their_ms
from training import STEPS_COMPARED, TOLERANCE, losses

import litenn as nn


def main() -> None:
    device = announce_devices()
    print("Milliseconds a step. In brackets, litenn's time over PyTorch's.\n")
    print_heading("Net", "litenn, without jit", "PyTorch, eager")
    for name in ("mlp", "cnn", "gpt"):
        net = make_net(name, Size(on_gpu=not nn.devices.get_current().traits.is_cpu))
        step, their = our_step(net, jit=False), their_step(net, device)
        np.testing.assert_allclose(losses(step, STEPS_COMPARED), losses(their, STEPS_COMPARED), TOLERANCE)
        ours, theirs = our_ms(step), their_ms(their, device)
        print_row(name, f"{ours:.3g}", f"{theirs:.3g} (**{ours / theirs:.2f}**)")


if __name__ == "__main__":
    main()
