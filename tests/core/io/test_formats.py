"""Files as people save them give the clean file's scores, or a message that names the cause."""

import csv
import gzip
import io
import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import quote
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import widerank
from testbed.processes import by_id
from tests.support import cli, predictions, quick, same_scores, save
from widerank_core.io.formats import open_files
from widerank_core.spec.schema import Data

ROWS = 400
RANDOM = np.random.default_rng(0)
HEADER = ["user_id", "city", "price", "tags", "seen_at", "clicked"]
TIMES = [datetime(2024, 1, 13 + row % 15, row % 24, tzinfo=UTC) for row in range(ROWS)]
CLEAN = [
    [
        str(RANDOM.choice(["12", "007", "7", "18446744073709551617"])),
        str(RANDOM.choice(["Zürich", "NA", "St. Mary's, Kent", ""])),
        str(RANDOM.choice(["0.7", "0.5", "12", "-3", ""])),
        str(RANDOM.choice(["a|b", "b", ""])),
        TIMES[row].isoformat(),
        str(RANDOM.integers(2)),
    ]
    for row in range(ROWS)
]
SPEC = {
    "label": "clicked",
    "context": {"user_id": "category", "city": "category", "seen_at": "time"},
    "item": {"price": {"type": "number", "boundaries": [0.7, 12]}, "tags": "categories"},
    "crosses": [["city", "price", "tags"]],
}


def written(rows=CLEAN, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows] if header else rows)
    return text.getvalue()


def changed(column, change):
    return [
        [change(cell) if name == column else cell for name, cell in zip(HEADER, row, strict=True)]
        for row in CLEAN
    ]


def dated(time_format):
    return written(changed("seen_at", lambda cell: datetime.fromisoformat(cell).strftime(time_format)))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "clean.csv").write_text(written())
    widerank.train(quick(SPEC, training={"batch_size": 16}), folder / "m", data=folder / "clean.csv")
    scores = predictions(folder / "m", folder / "clean.csv")
    assert len(set(scores)) > 300
    return folder / "m", scores, cli("evaluate", folder / "clean.csv", "--store", folder / "m", "--json").json


FORMS = {
    "bom": "\ufeff" + written(),
    "crlf": written(lineterminator="\r\n"),
    "semicolons": written(delimiter=";"),
    "tabs": written(delimiter="\t"),
    "quoted": written(quoting=csv.QUOTE_ALL),
    "padded": written([[f" {cell}  " for cell in row] for row in CLEAN]),
    "blank rows": written([row for clean in CLEAN for row in (clean, [], [""] * 6)]),
    "title": "Clicks, January\n\n" + written(),
    "other order": written([row[::-1] for row in CLEAN], HEADER[::-1]),
    "other names": written(header=[name.replace("_", " ").title() for name in HEADER]),
    "TRUE": written(changed("clicked", {"1": "TRUE", "0": "FALSE"}.get)),
    "Yes": written(changed("clicked", {"1": "Yes", "0": "No"}.get)),
    "12.0": written(changed("user_id", lambda cell: "12.0" if cell == "12" else cell)),
    "dotted dates": dated("%d.%m.%Y %H:%M"),
    "worded dates": dated("%b %d, %Y %I:%M %p"),
    "epochs": written(changed("seen_at", lambda cell: int(datetime.fromisoformat(cell).timestamp()))),
    "nanoseconds": written(
        changed("seen_at", lambda cell: int(datetime.fromisoformat(cell).timestamp()) * 10**9)
    ),
    "named zone": written(
        changed(
            "seen_at",
            lambda cell: (
                f"{datetime.fromisoformat(cell).astimezone(ZoneInfo('Asia/Tokyo')):%F %T} Asia/Tokyo"
            ),
        )
    ),
    "database nulls": written([[cell or "\\N" for cell in row] for row in CLEAN]),
    "Postgres arrays": written(changed("tags", lambda cell: "{" + cell.replace("|", ",") + "}")),
    "NumPy lists": written(changed("tags", lambda cell: list(np.array(cell.split("|"))))),
    "joined with cat": written(CLEAN[:100]) + "\ufeff" + written(CLEAN[100:]),
    "Hive's separator": written(delimiter="\x01"),
    "backslash escapes": written(
        [[*row, 'a 5" nail, "bent"\nor not'] for row in CLEAN],
        [*HEADER, "note"],
        doublequote=False,
        escapechar="\\",
    ),
    "bare quotes": "".join(
        "\t".join([*row, {5: '"Best', 90: 'size 5"'}.get(n, "note")]) + "\n"
        for n, row in enumerate([HEADER, *CLEAN])
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_results(model, tmp_path, form):
    store, scores, metrics = model
    (path := tmp_path / 'it\'s a "lög" [1]; --.csv').write_bytes(FORMS[form].encode())
    assert predictions(store, path).tolist() == scores.tolist()
    assert cli("evaluate", path, "--store", store, "--json").json == metrics


def test_every_format_and_a_request_agree(model, tmp_path):
    store, scores, _ = model
    records = [dict(zip(HEADER, row, strict=True)) for row in CLEAN]
    for record in records:
        record |= {
            "price": float(record["price"]) if record["price"] else None,
            "tags": record["tags"].split("|"),
        }
    numeric = [r | {"user_id": r["user_id"] if r["user_id"] == "007" else int(r["user_id"])} for r in records]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in numeric))
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(written().encode()))
    with pa.output_stream(tmp_path / "a.tsv.zst") as stream:
        stream.write(written(delimiter="\t").encode())
    table = pa.Table.from_pylist(records)
    save(
        tmp_path / "a.parquet",
        table.set_column(2, "price", table["price"].cast(pa.float32())).set_column(4, "seen_at", [TIMES]),
    )
    for path in sorted(tmp_path.glob("a.*")):
        assert predictions(store, path).tolist() == scores.tolist(), path
    scorer = widerank.Scorer.load(store)
    for record, score in zip(numeric[:60], scores, strict=False):
        candidate = {"id": 0, "features": {name: record[name] for name in SPEC["item"]}}
        assert by_id(scorer.score({name: record[name] for name in SPEC["context"]}, [candidate]))[
            0
        ] == same_scores(score)


def test_several_files_may_differ_in_order(model, tmp_path):
    store, scores, _ = model
    (tmp_path / "1.csv").write_text(written(CLEAN[:100]))
    (tmp_path / "2.csv").write_text(written([row[::-1] for row in CLEAN[100:]], HEADER[::-1]))
    assert predictions(store, tmp_path / "*.csv").tolist() == scores.tolist()
    assert pq.read_table(store.parent / "predictions.parquet")["user_id"].to_pylist() == [
        row[0] for row in CLEAN
    ]


@pytest.mark.parametrize("ending", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize("pattern", ["", "*", "*/*", "**"])
def test_a_warehouse_s_folder_reads_as_it_is(model, tmp_path, ending, pattern):
    """Its parts have no ending. One folder is named like a column that the files have."""
    store, scores, _ = model
    cities, root = sorted({row[1] for row in CLEAN}, key=quote), tmp_path / "price=99" / "out"
    for number, city in enumerate(cities):
        folder = root / f"{number}" / f"city={quote(city) or '__HIVE_DEFAULT_PARTITION__'}"
        folder.mkdir(parents=True)
        header, rows = [HEADER[0], *HEADER[2:]], [[row[0], *row[2:]] for row in CLEAN if row[1] == city]
        records = [dict(zip(header, row, strict=True)) for row in rows]
        if ending == ".parquet":
            save(folder / "part-0", pa.Table.from_pylist(records))
        else:
            text = written(rows, header) if ending == ".csv" else "\n".join(map(json.dumps, records))
            (folder / "part-0").write_text(text)
        (folder / "part-1").touch()
        for marker in (root / "_SUCCESS", folder / ".part-0.crc", folder.parent / "_committed_1"):
            marker.write_text("done")
    order = np.argsort([cities.index(row[1]) for row in CLEAN], kind="stable")
    assert predictions(store, root / pattern).tolist() == scores[order].tolist()


def test_a_delta_table_is_refused_by_name(model, tmp_path):
    (tmp_path / "_delta_log").mkdir()
    save(tmp_path / "part-0.parquet", {"a": [1]})
    assert "Delta" in cli("evaluate", tmp_path / "*.parquet", "--store", model[0], status=2).err


def test_nested_fields_have_dotted_names(model, tmp_path):
    records = [
        {"geo": {"home": {"city": row[1]}}, "y": int(row[1] == "NA" or n % 4 == 0)}
        for n, row in enumerate(CLEAN)
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    save(tmp_path / "a.parquet", pa.Table.from_pylist(records))
    spec = quick({"label": "y", "context": {"geo.home.city": "category"}}, training={"batch_size": 16})
    widerank.train(spec, tmp_path / "m", data=tmp_path / "a.jsonl")
    scores = predictions(tmp_path / "m", tmp_path / "a.parquet")
    assert scores.tolist() == predictions(tmp_path / "m", tmp_path / "a.jsonl").tolist()
    assert {row[1] for row, score in zip(CLEAN, scores, strict=True) if score > 0.6} == {"NA"}


@given(
    st.lists(
        st.tuples(*[st.text('ab ,;"\\\n\t', max_size=6).map("x{}y".format)] * 2), min_size=1, max_size=8
    ),
    st.sampled_from([{}, {"quoting": csv.QUOTE_ALL}, {"delimiter": "\t"}, {"lineterminator": "\r\n"}]),
)
@settings(max_examples=40)
def test_no_row_is_merged_doubled_or_dropped_in_silence(tmp_path_factory, rows, dialect):
    (path := tmp_path_factory.mktemp("rows") / "a.csv").write_text(
        written(rows, ["a", "b"], **dialect), newline=""
    )
    (file,) = open_files([path], Data(), ["a", "b"])
    with suppress(widerank.WiderankError):  # Quoted lines that look like whole rows are ambiguous.
        assert [
            row for batch in file.batches([0, 1]) for row in zip(*map(pa.Array.to_pylist, batch), strict=True)
        ] == rows
        return
    assert any("\n" in cell for row in rows for cell in row)


def with_line_5(line):
    return written([*CLEAN[:3], line, *CLEAN[4:]]).encode()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            with_line_5(["1", "x", "4O", "", "", "1"]),
            r'a.csv line 5, column price: "4O" is not a number',
        ),
        ("a.csv", with_line_5(["1", "x", "0,7", "", "", "1"]), r"a.csv line 5, column price: .*data.decimal"),
        (
            "a.csv",
            with_line_5(["1", "x", "1", "", "03/04/2024", "1"]),
            r"a.csv line 5, .*day or the month.*format",
        ),
        ("a.csv", with_line_5(["1", "x"]), r"a.csv line 5: 2 cell.*data.delimiter"),
        ("a.csv", with_line_5(["1"] * 8), r"a.csv line 5: 8 cell"),
        ("a.csv", written().encode("cp1252"), r"a.csv line \d+: .*data.encoding"),
        ("a.csv", written().encode("utf-16"), r"a.csv line 1: .*data.encoding"),
        ("a.csv.gz", gzip.compress(written().encode())[:-300], r"a.csv.gz line \d+: .*cut off"),
        ("a.csv", written(header=["user_id", "town", *HEADER[2:]]).encode(), r'a.csv has no column "city"'),
        (
            "a.csv",
            with_line_5(["4.00638E+12", "x", "1", "", "", "1"]),
            "a.csv line 5, .*spreadsheet has rounded",
        ),
        ("a.csv", (written() + written(header=HEADER[::-1])).encode(), "line 402: the header comes again"),
        ("a.txt", b"1 3:1 17:0.5\n0 2:1 9:1\n", "libsvm"),
        ("a.tsv", b"1\tU13\t11/11/2019 9:05:58 AM\tN55 N42\tN56-1 N35-0\n", "one row for each ranking"),
        ("a.csv", b"", "a.csv line 1: the file is empty"),
        ("a.jsonl", b'{"user_id": 1}\n{"user_id": ', "a.jsonl line 2"),
        ("a.parquet", b"PAR1", "not a whole, readable Parquet file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unclear_file_is_refused_with_its_cause(model, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    for command in (["evaluate"], ["predict", "-o", tmp_path / "out.csv"]):
        assert re.search(message, cli(*command, tmp_path / name, "--store", model[0], status=2).err)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_the_named_key_settles_it(model, tmp_path):
    store, scores, _ = model
    text = written(changed("price", lambda cell: cell.replace(".", ",")), delimiter=";")
    (tmp_path / "a.csv").write_bytes(text.encode("cp1252"))
    flags = ["--set", "data.decimal=,", "--set", "data.encoding=cp1252"]
    assert predictions(store, tmp_path / "a.csv", flags=flags).tolist() == scores.tolist()


def test_a_formula_stays_text_in_our_csv(model, tmp_path):
    (tmp_path / "a.csv").write_text(written([["=1+1", "@x", "-3", "", "", "1", "old"]], [*HEADER, "score"]))
    cli("predict", tmp_path / "a.csv", "-o", tmp_path / "out.csv", "--store", model[0])
    header, row = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert (header[-2:], row[:3]) == (["score_input", "score"], ["'=1+1", "'@x", "-3"])


def test_odd_column_names_never_become_sql_or_markup(tmp_path):
    names = ['a"; DROP TABLE x; --', "größe <script>$x$"]
    (tmp_path / "a.csv").write_text(written([[row[0], row[2], row[5]] for row in CLEAN], [*names, "y"]))
    cli("init", tmp_path / "a.csv", "--label", "y", "-o", tmp_path / "s.yaml", "--set", "model.kind=wide")
    cli("train", tmp_path / "s.yaml", "--store", tmp_path / "m")
    assert set(widerank.Scorer.load(tmp_path / "m").spec.features) == set(names)
    report = (tmp_path / "m/1/report.html").read_text()
    assert "größe &lt;script&gt;$x$" in report
    assert "<script" not in report
    assert not re.search(r'(src|href)="(?!#)', report)


def test_a_time_outside_the_calendar_names_its_row(tmp_path):
    times = pa.array([1_700_000_000, 10**12], pa.timestamp("s"))
    log = save(tmp_path / "a.parquet", {"at": times, "y": [0, 1]})
    with pytest.raises(widerank.WiderankError, match="row 2, column at: the time is outside the years"):
        widerank.train({"label": "y", "context": {"at": "time"}}, tmp_path / "m", data=log)
