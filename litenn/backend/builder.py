"""What one of the `Builders` runs: it reads texts, and answers each with its binary."""

import os
import pickle
import signal
import sys

from litenn.backend import discovery, driver, pocl
from litenn.backend.errors import KernelError
from litenn.backend.opencl import cl

_WARM_UP = "__kernel void warm_up(__global int* out) { *out = 0; }"  # a compiler's first job is slow


def serve(identity: str, position: str) -> None:
    """For the device at this `position` on its platform. It ends when its parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # drivers print
    same = next(each.handle for each in discovery.get_all() if driver.identity(each.handle) == identity)
    device = same.platform.get_devices()[int(position)]
    pocl.prepare(device)
    context, text = cl.Context([device]), pocl.DECLARATIONS * pocl.is_pocl(device) + _WARM_UP
    while text:
        try:
            binary = driver.binary_of(driver.compiled(context, text))
        except KernelError:
            binary = None  # the caller compiles it again, and gets the error
        pickle.dump(binary, answers)
        answers.flush()
        text = pickle.load(sys.stdin.buffer)
