"""Train two of the samples from the same seeds in several precisions, and compare what they learn."""

import statistics
import sys
from pathlib import Path

import numpy as np
from timing import announce_devices, print_heading, print_row

import litenn as nn

sys.path.append(str(Path(__file__).parents[1] / "samples"))
import fashion_data
import fashion_mnist
import transformer

SEEDS, PRECISIONS = range(3), ("float32", "tf32", "bf16", "mixed")
EPOCHS, STEPS = 5, 500


def demo_accuracy() -> float:
    model = fashion_mnist.make_model()
    fashion_mnist.train(model, *fashion_data.load("train", fashion_data.SHIPPED), EPOCHS, None)
    return fashion_mnist.accuracy(model, *fashion_data.load("t10k", fashion_data.SHIPPED))


def transformer_loss() -> float:
    alphabet, ids = np.unique(list(transformer.read_text(None)), return_inverse=True)
    training, held_out = np.split(ids.astype(np.int32), [len(ids) * 9 // 10])
    model = transformer.Transformer(len(alphabet))
    transformer.train(model, training, STEPS)
    return transformer.held_out_loss(model, held_out)


def main() -> None:
    announce_devices()
    print_heading(
        "Precision", "The demo's test accuracy", f"The transformer's held-out loss after {STEPS} steps"
    )
    for precision in sys.argv[1:] or PRECISIONS:
        cells = []
        for measure in (demo_accuracy, transformer_loss):
            found = []
            for seed in SEEDS:
                nn.seed(seed)
                with nn.precision(precision):
                    found.append(measure())
            cells.append(f"{statistics.mean(found):.4f} ({', '.join(f'{each:.3f}' for each in found)})")
        print_row(precision, *cells)


if __name__ == "__main__":
    main()
