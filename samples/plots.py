"""Pictures for the samples. They need matplotlib, which litenn itself does not."""

from pathlib import Path
from typing import Any


def figure(width: float, height: float) -> Any:
    """An empty matplotlib figure of this size in inches. Ask before training, as it may end the program."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise SystemExit("error: this sample draws with matplotlib: pip install 'litenn[plot]'") from None
    return Figure(figsize=(width, height), layout="constrained")


def save(picture: Any, path: Path) -> None:
    """Write the figure to a file, and say where it is."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.savefig(path, dpi=120)
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: cannot write {path}: {error}") from None
    print(f"wrote {path}")
