import pytest

from widerank_core.resources import usable_cpus, usable_memory


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {"cpu.max": "150000 100000", "memory.max": "1000000"}),
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": "1000000"}),
        *(
            (
                f"4:cpu,cpuacct:{path}\n3:memory:{path}",
                {
                    "cpu/a/cpu.cfs_quota_us": "150000",
                    "cpu/a/cpu.cfs_period_us": "100000",
                    "cpu/a/b/cpu.cfs_quota_us": "-1",
                    "cpu/a/b/cpu.cfs_period_us": "100000",
                    "memory/a/b/memory.limit_in_bytes": "1000000",
                },
            )
            for path in ("/a/b", "/docker/123/a/b")
        ),
    ],
    ids=["v2", "v2 nested", "v1 nested", "v1 nested in a container"],
)
def test_a_container_s_limits_count(tmp_path, own, files):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert [usable(tmp_path, tmp_path / "own") for usable in (usable_cpus, usable_memory)] == [1, 1_000_000]
