from widerank_core.resources import usable_cpus, usable_memory


def test_a_container_s_limits_count(tmp_path):
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    (tmp_path / "memory.max").write_text("1000000\n")
    assert (usable_cpus(tmp_path), usable_memory(tmp_path)) == (1, 1_000_000)
