"""Opening a spec's log: its files, read as one row for each impression, and joined to its tables."""

from collections.abc import Sequence
from pathlib import Path

from widerank_core.io.event_rows import as_impressions
from widerank_core.io.formats import open_unchecked, tables_of, with_columns
from widerank_core.io.log_file import LogFile
from widerank_core.io.rows import Source
from widerank_core.progress import say
from widerank_core.spec.schema import Spec


def open_logs(paths: Sequence[Path], spec: Spec, sources: dict[str, Source]) -> list[LogFile]:
    wanted = [source.column for source in sources.values() if source.required]
    files = open_unchecked(paths, spec.data, wanted)
    if spec.may_have_event_rows:
        files = as_impressions(files, spec)
    return with_columns(files, wanted, tables_of(spec))


def say_remarks(files: Sequence[LogFile]) -> None:
    """Call it once they have been read."""
    for remark in dict.fromkeys(remark for file in files for remark in file.remarks()):
        say(remark)
