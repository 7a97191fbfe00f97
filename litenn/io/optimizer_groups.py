"""What a checkpoint holds of an optimizer's groups: which tensors are in each, and its learning rate."""

import itertools
from collections.abc import Mapping
from typing import Any, TypedDict

from litenn.core.tensor import Tensor
from litenn.optim.optimizer import Optimizer
from litenn.optim.options import check_not_negative


class Saved(TypedDict, total=False):
    tensors: list[str | None]  # their names in the file; None for one that is in no model
    lr: float | None  # None for a schedule; left out if the group follows the optimizer


def saved(optimizer: Optimizer, weights: Mapping[str, Tensor]) -> list[Saved]:
    """Nothing for a lone group, which is the optimizer itself."""
    if len(optimizer._own_options) == 1:
        return []
    names = {x: name for name, x in sorted(weights.items())}  # a tied weight has several
    groups = [Saved(tensors=[]) for _ in optimizer._own_options]
    for x, index in zip(optimizer._tensors, optimizer._group_of):
        groups[index]["tensors"].append(names.get(x))
    for group, own in zip(groups, optimizer._own_options):
        if "lr" in own:
            group["lr"] = None if callable(own["lr"]) else float(own["lr"])
    return groups


def parsed(groups: Any) -> list[Saved]:
    """Raises if the file is damaged."""
    for index, group in enumerate(groups):
        if group.get("lr") is not None:
            check_not_negative(f"group {index}", "lr", group["lr"])
    return [group | {"tensors": list(group["tensors"])} for group in groups]


def check(subject: str, groups: list[Saved], optimizer: Optimizer, weights: Mapping[str, Tensor]) -> None:
    """State goes by position, so with other groups it would reach other tensors."""
    own = saved(optimizer, weights)
    cure = "Make the same groups, or leave out the optimizer to load only the weights"
    if len(groups) != len(own):
        raise ValueError(
            f"{subject} has {len(groups) or 'no'} groups, but this one has {len(own) or 'none'}. {cure}"
        )
    for index, (theirs, ours) in enumerate(zip(groups, own)):
        for pair in itertools.zip_longest(theirs["tensors"], ours["tensors"], fillvalue="nothing more"):
            if pair[0] != pair[1]:
                there, here = (name or "a tensor of no model" for name in pair)
                raise ValueError(f"{subject} has {there} in group {index}, where this one has {here}. {cure}")


def restore(optimizer: Optimizer, groups: list[Saved]) -> None:
    """A schedule is code, and stays."""
    for group, own in zip(groups, optimizer._own_options):
        if callable(own.get("lr")):
            continue
        if "lr" not in group:
            own.pop("lr", None)
        elif group["lr"] is not None:
            own["lr"] = group["lr"]
