"""Time the waits for the compiler: at the first step, and at each new shape."""

import statistics

from first_step import cold, first_step
from lengths import LENGTHS, MODELS, STEPS, step_for, training_seconds
from nets import NETS
from timing import announce_devices, our_ms, print_heading, print_row

import litenn as nn


def varying_over_fixed(name: str) -> float:
    """A steady step of a function that has met other lengths, over that of one that has not."""
    *others, length = min(LENGTHS), statistics.median_low(LENGTHS), max(LENGTHS)
    fixed, varying = step_for(name), step_for(name)
    for other in others:
        varying(other)
    return statistics.median(
        our_ms(lambda: varying(length)) / our_ms(lambda: fixed(length)) for _ in range(3)
    )


def main() -> None:
    announce_devices()
    print("Seconds from empty caches, each in a new process.\n")
    print_heading("Net", "First step", "Short last batch", "Over the first step")
    for name in NETS:
        first, short, _ = cold(first_step, name)
        print_row(name, f"{first:.2f}", f"{short:.2f}", f"{short / first:.2f}")

    print()
    columns = f"{STEPS} steps at the longest", f"With {len(LENGTHS)} lengths", "Ratio"
    print_heading("Net", *columns, "Steady step, varying over fixed")
    for name in MODELS:
        same, mixed = (cold(training_seconds, name, lengths) for lengths in ([max(LENGTHS)], LENGTHS))
        print_row(
            name, f"{same:.1f}", f"{mixed:.1f}", f"{mixed / same:.2f}", f"{varying_over_fixed(name):.2f}"
        )

    x = nn.randn((16,))
    print(f"\nAn eager `x + x` on 16 elements takes {1e3 * our_ms(lambda: x + x):.0f} µs.")


if __name__ == "__main__":
    main()
