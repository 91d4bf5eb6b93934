"""`predict`: the input's rows, in order, with a score."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa

from widerank_core.column import Array, Table
from widerank_core.errors import WiderankError
from widerank_core.io.log_file import LogFile
from widerank_core.io.logs import open_logs, say_remarks
from widerank_core.io.names import folded
from widerank_core.io.output import as_texts, check_output, csv_writer, distinct_names, parquet_writer
from widerank_core.io.rows import feature_sources, read_batches
from widerank_core.live.replay import Replay
from widerank_core.logits import sigmoid
from widerank_core.progress import progress_bar
from widerank_core.spec.schema import Spec
from widerank_training.dataset.checks.unfamiliar import UnfamiliarValues


def predict(
    paths: Sequence[Path],
    spec: Spec,
    logits: Callable[[Table], Array],
    output: Path,
    watch: UnfamiliarValues,
    replay: Replay,
) -> int:
    """Returns the number of rows. The output has every column that any of the files has."""
    check_output(output, [".csv", ".parquet"])
    if any(output.exists() and output.samefile(path) for path in paths):
        raise WiderankError(f"{output} is an input too; choose another name for the output")
    sources = feature_sources(spec) | replay.sources()
    files = open_logs(paths, spec, sources)
    names: dict[str, str] = {}
    types: dict[str, pa.DataType] = {}
    for file in files:
        for key, name, kind in zip(_keys(file), distinct_names(file.columns), file.types, strict=True):
            if name not in file.nested and name not in file.joined:
                names.setdefault(key, name)
                types[key] = kind if types.get(key, kind) == kind else pa.string()
    header = distinct_names(
        ["score_input" if name.casefold() == "score" else name for name in names.values()]
    )
    schema = pa.schema([*zip(header, types.values(), strict=True), ("score", pa.float64())])
    writer, rows = csv_writer if output.suffix.lower() == ".csv" else parquet_writer, 0
    with writer(output, schema) as write, progress_bar(None) as show:
        for file in files:
            for batch in read_batches(file, sources, all_columns=True):
                scores = pa.array(sigmoid(logits(batch.table)))
                cells = dict(zip(_keys(file), batch.cells.values(), strict=True))
                write([*(_as_type(cells.get(key), kind, len(scores)) for key, kind in types.items()), scores])
                watch.add_batch(batch)
                rows += len(scores)
                show(rows, f"Scored {rows:,} rows")
    say_remarks(files)
    watch.warn()
    return rows


def _keys(file: LogFile) -> list[str]:
    """What makes a column of one file the same as a column of another."""
    return distinct_names([folded(name) for name in file.columns])


def _as_type(cells: pa.Array | None, kind: pa.DataType, rows: int) -> pa.Array:
    if cells is None:
        return pa.nulls(rows, kind)
    return cells if cells.type == kind else pa.array(as_texts(cells), pa.string())
