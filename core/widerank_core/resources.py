"""The CPUs and memory that this process may really use, inside a container too."""

import os
from itertools import chain
from pathlib import Path

DEFAULT_ITEM_CACHE_MB = 256
CGROUP_ROOT, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cpus(root: Path = CGROUP_ROOT, own: Path = OWN_CGROUPS) -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [_numbers(group / "cpu.max") for group in _groups(root, own, "")]
    quotas += [
        _numbers(g / "cpu.cfs_quota_us") + _numbers(g / "cpu.cfs_period_us")
        for g in _groups(root, own, "cpu")
    ]
    return max(1, min([cpus] + [quota[0] // quota[1] for quota in quotas if len(quota) == 2]))


def usable_memory(root: Path = CGROUP_ROOT, own: Path = OWN_CGROUPS) -> int:
    files = [group / "memory.max" for group in _groups(root, own, "")]
    files += [group / "memory.limit_in_bytes" for group in _groups(root, own, "memory")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *chain(*map(_numbers, files))])


def _groups(root: Path, own: Path, controller: str) -> list[Path]:
    """This process's cgroup and those above it, each of which may set a limit.

    Version 2 has no controller.
    """
    groups = [root / controller]
    for _, controllers, path in (line.split(":", 2) for line in _words(own) if line.count(":") >= 2):
        if controller in controllers.split(","):
            relative = Path(path.lstrip("/"))
            # In a container the mount may start part of the way down, so each tail of the path is tried.
            tails = [Path(*relative.parts[start:]) for start in range(len(relative.parts))]
            own_folder = next((tail for tail in tails if (root / controller / tail).is_dir()), relative)
            groups += [root / controller / folder for folder in (own_folder, *own_folder.parents)]
    return groups


def _numbers(path: Path) -> list[int]:
    """ "max" and -1, which mean no limit, are left out."""
    return [int(word) for word in _words(path) if word.isdigit()]


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
