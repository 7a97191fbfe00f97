"""Feeding arrays and data sets to a net in batches."""

from litenn.data.batches import Batches
from litenn.data.loader import Loader
from litenn.data.padding import pad_sequences

__all__ = ["Batches", "Loader", "pad_sequences"]
