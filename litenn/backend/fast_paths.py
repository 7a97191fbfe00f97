"""The fast paths that a device can do without, and the record of those that `litenn doctor` turned off."""

import contextlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from litenn.backend import driver
from litenn.backend.cache import cache_folder, write_to_cache
from litenn.backend.opencl import cl
from litenn.backend.source import digest
from litenn.backend.traits import Traits

MATRIX_UNITS = "matrix units"
_WITHOUT_PTX = {
    "compute_capability": 0,
    "matrix_instructions": (),
    "groups_cooperate": False,
    "merges": False,
}

# What turns each off. A path comes before those that it uses, so that a fault is blamed on the narrowest.
FAST_PATHS: dict[str, dict[str, Any]] = {
    "chains": {"joins_rows": False},
    "tiled matrix products": {"tiles_products": False},
    "tiled attention": {"tiles_attention": False},
    "depthwise kernels": {"has_depthwise": False},
    "LSTM and GRU kernels": {"walks_sequences": False},
    "tensor cores": _WITHOUT_PTX,
    MATRIX_UNITS: {"matrix_instructions": ()},
    "LSTM teams": {"forms_teams": False},
    "merged launches": {"merges": False},
    "sub-groups": {"shuffle": ""},
}


def without(traits: Traits, names: Collection[str]) -> Traits:
    return traits._replace(**{field: value for name in names for field, value in FAST_PATHS[name].items()})


def record_of(device: cl.Device, traits: Traits) -> Path:
    """Another driver, or other kernels through $LITENN_KERNELS, start with all paths on."""
    kernels = "cpu" if traits.is_cpu else traits.family.name
    return cache_folder() / "turned_off" / f"{digest(driver.identity(device), kernels)}.json"


def turned_off(record: Path) -> list[str]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        stored = list(json.loads(record.read_bytes()))
        return [name for name in FAST_PATHS if name in stored]
    return []


def turn_off(record: Path, names: Collection[str]) -> bool:
    """All others come back on. Returns whether the record now says so."""
    return set(turned_off(record)) == set(names) or write_to_cache(record, json.dumps(sorted(names)).encode())
