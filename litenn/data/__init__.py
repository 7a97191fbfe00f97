"""Feeding arrays and data sets to a net in batches."""

from typing import TYPE_CHECKING

from litenn.core import torch_names
from litenn.data.batches import Batches
from litenn.data.loader import Loader
from litenn.data.padding import pad_sequences

__all__ = ["Batches", "Loader", "pad_sequences"]

if not TYPE_CHECKING:  # or type checkers would accept any name
    __getattr__ = torch_names.missing_in(__name__, torch_names.DATA)
