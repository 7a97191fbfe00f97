"""Files and several machines."""

from litenn import distributed
from litenn.io.checkpoints import load_checkpoint, save_checkpoint
from litenn.io.tensors import load, save

__all__ = ["distributed", "load", "load_checkpoint", "save", "save_checkpoint"]
