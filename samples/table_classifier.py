"""Train a small net on a table of numbers and categories, with class weights so that rare labels count."""

import argparse
import importlib.util
import itertools
import sys
from pathlib import Path

import flags
import numpy as np
import text_table

import litenn as nn

if not importlib.util.find_spec("pandas"):
    sys.exit('error: this sample needs an extra. In a clone: pip install ".[tables]"')

import feature_table
import pandas as pd

SHIPPED = Path(__file__).parent / "data" / "penguins" / "penguins.csv"
WIDTH, BATCH = 32, 64
MOST_CATEGORIES, FEWEST_ROWS = 100, 3  # of a column, and of a category


def encode(column: pd.Series, training: list[int]) -> tuple[np.ndarray, str]:
    """A column as inputs of the net, and in words. Only the training rows decide how."""
    known = column.iloc[training].dropna()
    if column.dtype == float and known.nunique():
        scaled = ((column - known.mean()) / (known.std(ddof=0) or 1)).fillna(0).clip(-10, 10)
        inputs, kind = [scaled], f"numbers from {column.min():g} to {column.max():g}"
    else:
        counts = known.value_counts(sort=False)
        common = counts[counts >= FEWEST_ROWS].nlargest(MOST_CATEGORIES).index
        inputs, kind = [column == each for each in common], f"{len(common)} categories"
        if rare := len(counts) - len(common):
            kind += f", and {rare:,} too rare to learn"
    if missing := column.isna().sum():  # that a value is missing may tell something too
        inputs, kind = [*inputs, column.isna()], f"{kind}, {missing:,} missing"
    return np.array(inputs, np.float32).reshape(-1, len(column)).T, kind


def train(features: np.ndarray, labels: np.ndarray, steps: int) -> nn.Module:
    counts = np.bincount(labels)
    weight = nn.tensor(counts.mean() / counts)  # each class weighs as much in all
    model = nn.Sequential(nn.Dense(features.shape[1], WIDTH), nn.relu, nn.Dense(WIDTH, len(counts)))
    optimizer = nn.optim.Adam(model.trainables(), lr=nn.optim.cosine(0.01, steps), weight_decay=0.1)

    @nn.jit
    def step(x: nn.Tensor, y: nn.Tensor) -> None:
        optimizer.zero_grad()
        # The default mean divides by the batch's weights, which would favour batches with no rare label.
        nn.cross_entropy(model(x), y, reduction="none", weight=weight).mean().backward()
        optimizer.step()

    batches = nn.data.Batches(features, labels, batch_size=min(BATCH, len(labels)), drop_last=True)
    while optimizer.iteration < steps:
        for x, y in itertools.islice(batches, steps - optimizer.iteration):
            step(x, y)
    return model


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="FILE", help="a UTF-8 CSV or TSV (default: penguins)")
    parser.add_argument("--label-column", metavar="NAME", help="default: label; for the penguins, species")
    columns = {"nargs": "+", "action": "extend", "default": [], "metavar": "NAME"}
    parser.add_argument("--ignore", **columns, help="columns to leave out, such as an id")
    parser.add_argument(
        "--categories", **columns, help="columns that only look like numbers, such as a postcode"
    )
    parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="default: as the numbers show")
    parser.add_argument("--steps", type=flags.count, default=1000)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    path = options.data or SHIPPED
    label_column = options.label_column or ("label" if options.data else "species")
    table, names = feature_table.read(path, label_column, options.ignore, options.categories, options.decimal)
    training, held_out = text_table.split(names)
    classes, labels = np.unique(names, return_inverse=True)

    print(f"training on {len(training):,} rows with {len(classes)} labels, from these columns:")
    encoded = {name: encode(column, training) for name, column in table.items()}
    for name, (_, kind) in encoded.items():
        print(f"  {name}: {kind}")
    if not any(inputs.size for inputs, _ in encoded.values()):
        raise text_table.TableError(f"{path} has no column to learn from")
    features = np.hstack([inputs for inputs, _ in encoded.values()])

    nn.seed(0)
    model = train(features[training], labels[training], options.steps)
    is_right = pd.Series(model(features[held_out]).argmax(1).numpy() == labels[held_out])
    found = is_right.groupby(classes[labels[held_out]]).agg(["sum", "count", "mean"])
    for label, right, count, _ in found.itertuples():
        print(f"held out: found {right:,} of {count:,} {label!r}")
    print(f"balanced accuracy {found['mean'].mean():.3f}, where guessing scores {1 / len(found):.3f}")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="replace")  # a console may lack some of a label's characters
    try:
        main()
    except (text_table.TableError, nn.DeviceError, OSError) as error:
        sys.exit(f"error: {error}")
