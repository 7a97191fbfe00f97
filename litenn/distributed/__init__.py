"""Data-parallel training over MPI, with one process for each device."""

from litenn.distributed.world import World, init

__all__ = ["World", "init"]
