"""Draw the chart of performance.md from its tables, so that each figure is written once."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

PAGE = Path(__file__).with_name("performance.md")
NETS = ("mlp", "cnn", "resnet9", "sru", "lstm", "snake", "gpt", "gpt512")
TICKS = (0.02, 0.1, 0.5, 1, 2)

# Each panel, and the heading of the column that holds its ratios.
PANELS = {
    "H100 or H200, mixed\nagainst the best": "PyTorch, best",
    "H100, float32\nagainst eager": "PyTorch, eager",
    "H100, tf32\nagainst a CUDA graph": "PyTorch, graph",
    "H100, tf32\nagainst compiled": "PyTorch, compiled",
    "CPU, the system's PoCL\nagainst eager": "PyTorch, CPU",
}


def ratios(heading: str) -> np.ndarray:
    """Each net's bold figure in the first column with this heading, or NaN if it has none."""
    table = next(block for block in PAGE.read_text("utf-8").split("\n\n") if f"| {heading} |" in block)
    headings, *rows = ([cell.strip() for cell in line.split("|")[1:]] for line in table.splitlines())
    bold = {row[0]: re.search(r"\*\*(.+)\*\*", row[headings.index(heading)]) for row in rows}
    return np.array([float(found[1]) if (found := bold.get(net)) else np.nan for net in NETS])


def main() -> None:
    figure, panels = plt.subplots(1, len(PANELS), figsize=(12, 3), sharey=True, layout="constrained")
    for axes, (title, heading) in zip(panels, PANELS.items(), strict=True):
        values = ratios(heading)
        axes.barh(NETS, values - 1, left=1, color=np.where(values < 1, "#2a7ab0", "#d9822b"))
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlim=(0.015, 3))
        axes.set_xticks(TICKS, map(str, TICKS))
        axes.set_title(title, fontsize=10)
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel("litenn's time over PyTorch's. To the left of 1, litenn is faster.", fontsize=10)
    figure.savefig(PAGE.with_name("performance.png"), dpi=110)


if __name__ == "__main__":
    main()
