"""The CPUs and memory that this process may really use, inside a container too."""

import math
import os
from pathlib import Path

DEFAULT_ITEM_CACHE_MB = 256
CGROUP_ROOT = Path("/sys/fs/cgroup")


def usable_cpus(cgroups: Path = CGROUP_ROOT) -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [_numbers(folder / "cpu.max") for folder in _own_groups(cgroups)]
    quotas.append(_numbers(cgroups / "cpu/cpu.cfs_quota_us") + _numbers(cgroups / "cpu/cpu.cfs_period_us"))
    return max(1, min([cpus] + [math.floor(quota[0] / quota[1]) for quota in quotas if len(quota) == 2]))


def usable_memory(cgroups: Path = CGROUP_ROOT) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in [*(f / "memory.max" for f in _own_groups(cgroups)), cgroups / "memory/memory.limit_in_bytes"]:
        limits += _numbers(path)
    return min(limits)


def _own_groups(cgroups: Path) -> list[Path]:
    """This process's cgroup and those above it, each of which may set a limit."""
    own = [
        Path(word.removeprefix("0::/"))
        for word in _words(Path("/proc/self/cgroup"))
        if word.startswith("0::/")
    ]
    return [cgroups, *(cgroups / part for path in own for part in (path, *path.parents))]


def _numbers(path: Path) -> list[int]:
    """ "max" and -1, which mean no limit, are left out."""
    return [int(word) for word in _words(path) if word.isdigit()]


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
