"""Optimizers, and schedules for their learning rate."""

from typing import TYPE_CHECKING

from litenn.core import torch_names
from litenn.optim.muon import Muon
from litenn.optim.optimizer import Optimizer
from litenn.optim.rules import SGD, Adam, RMSprop
from litenn.optim.schedules import cosine, one_cycle, step_decay

__all__ = ["SGD", "Adam", "Muon", "Optimizer", "RMSprop", "cosine", "one_cycle", "step_decay"]

if not TYPE_CHECKING:  # or type checkers would accept any name
    __getattr__ = torch_names.missing_in(__name__, torch_names.OPTIM)
