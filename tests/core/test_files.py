import sys
from pathlib import Path

from testbed.processes import Process, wait_for
from tests.support import contents
from widerank_core.files import replacing


def test_what_a_killed_command_left_goes_with_the_next_write(tmp_path):
    script = "import sys, time, pathlib, widerank_core.files as files\n"
    script += (
        "with files.replacing(pathlib.Path(sys.argv[1])) as draft: draft.write_text('half'); time.sleep(60)"
    )
    with Process([sys.executable, "-c", script, tmp_path / "out"]) as writer:
        (partial_file,) = wait_for(lambda: list(tmp_path.glob(".widerank*/*/out")))
        with replacing(tmp_path / "other") as draft:
            draft.write_text("whole")
        assert partial_file.exists()
        writer.kill()
    with replacing(tmp_path / "other") as draft:
        draft.write_text("whole")
    assert contents(tmp_path) == {Path("other"): b"whole"}
