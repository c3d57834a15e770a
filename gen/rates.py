"""The rates and limits of each class of target, which all cost estimates read as `target.rates`.

They are typical values, not measurements of the device at hand: they only rank variants before any is timed.
A compute unit is a core of a CPU or a multiprocessor of a GPU.
"""

from collections.abc import Set
from dataclasses import dataclass, replace
from functools import lru_cache

KIB, MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Rates:
    clock: float  # cycles a second
    launch: float  # seconds to start a launch on all compute units and to wait for its end

    # Arithmetic in one compute unit.
    lanes: int  # f32 multiply-adds a cycle
    sum_latency: int  # cycles from one floating-point multiply-add to the next on the same sum

    # Memory.
    unit_bandwidth: float  # bytes a second between memory and one compute unit
    cache_bandwidth: float  # bytes a second between the last-level cache and one compute unit
    load_latency: float  # seconds for a load that misses the first-level cache
    l1_bytes: int  # of one compute unit
    l2_bytes: int  # of one compute unit; 0 where the second level is the last
    last_cache_bytes: int  # shared by all compute units

    # What the work groups that are resident in one compute unit of a GPU share.
    shared_memory: int = 0  # bytes
    register_file: int = 0  # 32-bit registers

    # The work group size for element-wise kernels. A GPU starts smaller groups too slowly to keep its memory busy.
    streaming_group: int = 128

    # Mobile GPUs.
    item_sums: int = 64  # registers for a work item's sums, beyond which fewer work items stay resident
    image_load: float = 1  # the cost of a read from an image, over that of a load from a buffer
    barrier_cost: float = 1  # a factor on the time of a kernel that works through local memory
    flush_period: int = 0  # launches between flushes, for a driver that would not start before the last is enqueued

    # The time of a processor's dot product of bf16 pairs, over that of its multiply-add of floats. 0 if it has none.
    pair_effort: float = 0

    units: int = 1

    @property
    def bandwidth(self) -> float:
        """Bytes a second between memory and the whole device."""
        return self.unit_bandwidth * self.units

    @property
    def launch_cycles(self) -> float:
        return self.launch * self.clock

    def memory_cycles(self, nbytes: float) -> float:
        """For one compute unit to move this much to or from memory."""
        return nbytes / (self.unit_bandwidth / self.clock)

    def cache_cycles(self, nbytes: float) -> float:
        """For one compute unit to move this much to or from the last-level cache."""
        return nbytes / (self.cache_bandwidth / self.clock)

    def fetch_cycles(self, nbytes: float, whole_bytes: int) -> float:
        """For one compute unit to read part of a buffer, which the last-level cache holds if it is small enough."""
        return self.cache_cycles(nbytes) if whole_bytes < self.last_cache_bytes else self.memory_cycles(nbytes)


CPU_128 = Rates(
    clock=3e9,
    launch=5000 / 3e9,
    lanes=8,
    sum_latency=4,
    unit_bandwidth=1.05e10,
    cache_bandwidth=2.4e10,
    load_latency=5e-9,
    l1_bytes=32 * KIB,
    l2_bytes=400 * KIB,
    last_cache_bytes=16 * MIB,
)
CPU_256 = replace(CPU_128, lanes=16)
CPU_512 = replace(CPU_128, lanes=32, l2_bytes=MIB)
# Zen 4 and 5 issue vdpbf16ps as often as a multiply-add of floats, so it does twice the work. On Intel's cores with
# AMX it is several micro-operations, and slower than two of those.
CPU_512_BF16 = replace(CPU_512, pair_effort=1)
CPU_AMX = replace(CPU_512, pair_effort=3)
# A board or a phone.
CPU_ARM = replace(
    CPU_128, clock=2e9, launch=5000 / 2e9, unit_bandwidth=4e9, cache_bandwidth=1.2e10, last_cache_bytes=2 * MIB
)
CPU_ARM_BF16 = replace(CPU_ARM, pair_effort=1)
CPU_DRIVER = replace(CPU_256, launch=1e-5, unit_bandwidth=1e10)

DESKTOP_GPU = Rates(
    clock=1.5e9,
    launch=5e-6,
    lanes=64,
    sum_latency=4,
    unit_bandwidth=1e10,
    cache_bandwidth=3e10,
    load_latency=1.5e-7,
    l1_bytes=32 * KIB,
    l2_bytes=0,
    last_cache_bytes=4 * MIB,
    shared_memory=64 * KIB,
    register_file=65536,
)
MOBILE_GPU = replace(
    DESKTOP_GPU,
    clock=8e8,
    launch=3e-5,
    lanes=32,
    unit_bandwidth=3e9,
    cache_bandwidth=1e10,
    load_latency=3e-7,
    l1_bytes=16 * KIB,
    last_cache_bytes=MIB,
    shared_memory=0,
    register_file=16384,
)
# A Mali's unit is one shader core. The others report a few wide units. Adreno's first cache serves only images.
MALI = replace(MOBILE_GPU, item_sums=16, image_load=0.8, flush_period=16)
POWERVR = replace(MALI, lanes=64, unit_bandwidth=6e9, image_load=1.2, barrier_cost=1.5)
ADRENO = replace(
    POWERVR, clock=6e8, lanes=256, unit_bandwidth=1.2e10, cache_bandwidth=4e10, item_sums=32, image_load=0.5
)
# NVIDIA's cards before sm_80, the consumer cards from sm_86 on, the A100 and the H100.
NVIDIA_EARLY = replace(DESKTOP_GPU, launch=3e-6, load_latency=1e-7)
NVIDIA_CONSUMER = replace(NVIDIA_EARLY, clock=1.7e9, lanes=128, shared_memory=100_000)
NVIDIA_A100 = replace(
    NVIDIA_EARLY, clock=1.4e9, unit_bandwidth=1.5e10, last_cache_bytes=40 * MIB, shared_memory=164_000
)
NVIDIA_H100 = replace(
    NVIDIA_CONSUMER, unit_bandwidth=2.3e10, last_cache_bytes=50 * MIB, shared_memory=228_000, streaming_group=256
)

# The same GPU takes 1.5 µs for a launch and its OpenCL driver 7, which a long kernel before it may hide. In a CUDA
# graph from sm_90 on, a launch overlaps the end of the one before.
_LAUNCH_BY_PROFILE = {"nvidia": 5e-6, "cuda-sm90": 1e-6, "cuda-sm90a": 1e-6}

# A target's features do not tell sm_80 from sm_86 and sm_89, but no consumer card has this many multiprocessors.
A100_UNITS = 108


def _of_class(features: Set[str], units: int) -> Rates:
    if "cpu" in features:
        # A CPU driver does not keep work items on the same core, so its bandwidth grows slowly with the cores.
        return replace(CPU_DRIVER, unit_bandwidth=CPU_DRIVER.unit_bandwidth / units**0.5)
    by_feature = {
        "sm_90": NVIDIA_H100,
        "sm_80": NVIDIA_A100 if units == A100_UNITS else NVIDIA_CONSUMER,
        "nvidia": NVIDIA_EARLY,
        "mali": MALI,
        "adreno": ADRENO,
        "powervr": POWERVR,
        "local_memory": DESKTOP_GPU,
        "gpu": MOBILE_GPU,
        "amx-tile": CPU_AMX,
        "avx512bf16": CPU_512_BF16,
        "avx512f": CPU_512,
        "avx2": CPU_256,
        "bf16": CPU_ARM_BF16,
        "neon": CPU_ARM,
        "neon32": CPU_ARM,
    }
    return next((rates for feature, rates in by_feature.items() if feature in features), CPU_128)


@lru_cache(maxsize=64)
def rates_of(features: frozenset[str], units: int, profile: str) -> Rates:
    """The rates of a target with these features and this many compute units."""
    rates = _of_class(features, units)
    return replace(rates, units=units, launch=_LAUNCH_BY_PROFILE.get(profile, rates.launch))
