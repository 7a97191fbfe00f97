"""Optimizers, and schedules for their learning rate."""

from litenn.optim.rules import SGD, Adam, RMSprop
from litenn.optim.schedules import cosine, one_cycle, step_decay

__all__ = ["SGD", "Adam", "RMSprop", "cosine", "one_cycle", "step_decay"]
