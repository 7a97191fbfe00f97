"""The families of GPUs, one row each. Tiles are chosen, and costs estimated, from these numbers.

A *core* is 128 lanes of arithmetic with their registers and local memory: NVIDIA's multiprocessor, Intel's
Xe-core, AMD's work-group processor, or Apple's GPU core. Only NVIDIA's row has been timed on a card.
"""

from typing import NamedTuple

from litenn.backend.opencl import cl

_KIB = 1024
_FEWEST_REGISTERS = 64  # for which kernels can still be made smaller


class Family(NamedTuple):
    name: str
    registers: int  # of 32 bits, that a work-item can have
    spare_registers: int  # those in which it should hold a row, or attention's sums, for long
    simd_width: int  # work-items that run in step, if they have that many registers
    local_bytes: int  # that a work-group can have
    core_registers: int
    core_local_bytes: int
    core_items: int  # work-items that a core holds at once, if they need little
    units_a_core: int  # "compute units", as the maker's driver counts them
    mesa_units_a_core: int
    typical_cores: int  # of an H100, an Arc A770, a Radeon RX 6800 XT and an M1 Pro
    launch_cycles: int  # that one more launch costs. Beyond NVIDIA's, these are guesses

    @property
    def has_few_registers(self) -> bool:
        """Then a kernel that keeps many sums has few loads on their way beside them, or it would spill."""
        return self.registers <= 128

    def with_fewer_registers(self) -> "Family":
        """For a second try, after a kernel proved too large. It is the same if no kernel would shrink."""
        registers = max(self.registers * 3 // 4, _FEWEST_REGISTERS)
        spare = self.spare_registers if registers == self.registers else self.spare_registers // 2
        return self._replace(registers=registers, spare_registers=spare)


# fmt: off
#                         a work-item   a work-group  a core                     units  cores  launch
NVIDIA = Family("nvidia", 255, 160, 32, 48 * _KIB,    65536,  220 * _KIB, 2048,  1, 1,  132,   10_000)
INTEL  = Family("intel",  128, 16,  8,  64 * _KIB,    131072, 128 * _KIB, 2048,  16, 1, 32,    20_000)
AMD    = Family("amd",    256, 48,  32, 64 * _KIB,    131072, 128 * _KIB, 2048,  1, 2,  36,    20_000)
APPLE  = Family("apple",  128, 16,  32, 32 * _KIB,    53248,  64 * _KIB,  1024,  1, 1,  16,    20_000)
OTHER  = Family("other",  64,  8,   32, 32 * _KIB,    32768,  32 * _KIB,  1024,  1, 1,  8,     20_000)
# fmt: on

FAMILIES = {family.name: family for family in (NVIDIA, INTEL, AMD, APPLE, OTHER)}
_BY_PCI_ID = {0x10DE: NVIDIA, 0x8086: INTEL, 0x1002: AMD}


def family_of(gpu: cl.Device) -> Family:
    """Apple's driver gives the maker's name but not its number, and layers over Direct3D do the reverse."""
    maker = gpu.vendor.lower()
    named = (family for name, family in FAMILIES.items() if maker.startswith(name))
    return _BY_PCI_ID.get(gpu.vendor_id) or next(named, OTHER)
