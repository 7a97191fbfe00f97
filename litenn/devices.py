"""List the machine's OpenCL devices, choose one, and wait for them."""

from litenn.backend.discovery import get_all, get_current, set_current, wait

__all__ = ["get_all", "get_current", "set_current", "wait"]
