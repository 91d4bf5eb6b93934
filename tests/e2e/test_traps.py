"""Logs as people export them, each with a trap: from `init` to the served model. All are simulated."""

import json
import zipfile
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from testbed.processes import by_id
from testbed.simulated import replaced
from tests.support import FIXED_TRAINING, SHOP, cli, predictions, quick, save, train
from widerank import Scorer
from widerank.shop import Shop, save_csv
from widerank_core.io.rows import REQUEST
from widerank_core.io.table_files import read_table
from widerank_core.spec.loading import load_spec
from widerank_core.store.state import Experiment
from widerank_core.store.store import Store
from widerank_service.runtime.deployment import Deployment

THIN = ["timestamp", "user_id", "item_id", "clicked"]
LOG = SHOP.log(4000).select(THIN)
LOG = LOG.take(np.unique(LOG["timestamp"], return_index=True)[1])
CLICKED = LOG["clicked"].to_numpy()
QUICKLY = ["model.kind=wide", "crosses=[]", "target_statistics=[]", f"training={json.dumps(FIXED_TRAINING)}"]


def sets(*settings):
    return [part for setting in settings for part in ("--set", setting)]


class Project:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.log, self.spec_file, self.store = folder / "log.csv", folder / "spec.yaml", folder / "models"

    def init(self, log, *flags, label="clicked", status=0):
        save_csv(self.log, pa.table(log))
        return cli("init", self.log, "--label", label, "-o", self.spec_file, "--force", *flags, status=status)

    def train(self, *settings, status=0):
        flags = ["--store", self.store, "--json", *sets(*QUICKLY, *settings)]
        return cli("train", self.spec_file, *flags, status=status)

    @property
    def spec(self):
        return load_spec(self.spec_file)

    @property
    def served(self):
        """The scores that two users get, from the model and its live state."""
        scorer = Scorer.load(self.store)
        return [by_id(scorer.score({"user_id": user}, ["i0", "i1", "i2"])) for user in ("u0", "u1")]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """The metrics and the served scores of the log without a trap."""
    project = Project(tmp_path_factory.mktemp("clean"))
    project.init(LOG, "--live")
    return project.train().json["metrics"], project.served


def event_rows(view, click, *others):
    """A view, and then its click, twice; and any other events."""
    parts = [replaced(LOG, clicked=[view] * len(LOG))]
    for event in (click, click, *others):
        parts.append(replaced(LOG, clicked=[event] * len(LOG)).filter(CLICKED == 1))
    rows = pa.concat_tables(parts)
    return rows.take(np.argsort(rows["timestamp"].to_numpy(), kind="stable"))


def with_robot():
    times = LOG["timestamp"].to_numpy()[-300:]
    robot = {"timestamp": times, "user_id": ["bot"] * 300, "item_id": ["i1"] * 300, "clicked": [1] * 300}
    return pa.concat_tables([LOG, pa.table(robot).cast(LOG.schema)])


SAME_AS_CLEAN = {
    "events": (event_rows("view", "click"), "a row for each event"),
    "more events": (event_rows("Impression", "click", "purchase"), "a row for each event"),
    "events as 0 and 1": (event_rows(0, 1), "a row for each event"),
    "left join": (replaced(LOG, clicked=np.where(CLICKED, "1", None)), "an empty clicked means no click"),
    "left join as text": (replaced(LOG, clicked=np.where(CLICKED, "Y", "NULL")), "means no click"),
    "scientific": (replaced(LOG, clicked=np.where(CLICKED, "1E+00", "0.00E+00")), ""),
    "words": (replaced(LOG, clicked=np.where(CLICKED, "click", "view")), '"click" is the click'),
    "robot": (with_robot(), 'the user "bot" looks like a robot: 300 of its 300 rows'),
}


@pytest.mark.parametrize("trap", SAME_AS_CLEAN)
def test_it_trains_as_the_clean_log_does(project, clean, trap):
    log, words = SAME_AS_CLEAN[trap]
    drafted, trained = project.init(log, "--live"), project.train()
    assert words in drafted.err + trained.err
    assert (trained.json["metrics"], project.served) == clean


def test_event_rows_are_matched_across_files_and_predicted_once(project, tmp_path):
    log = event_rows("view", "click")
    project.init(log)
    project.train()
    cut = log["clicked"].to_pylist().index("click", 1000)
    files = [save(tmp_path / "a.parquet", log[:cut]), save(tmp_path / "b.parquet", log[cut:])]
    cli("predict", *files, "-o", tmp_path / "scored.csv", "--store", project.store)
    for read in (files, [tmp_path / "scored.csv"]):
        measured = cli("evaluate", *read, "--store", project.store, "--json").json
        assert (measured["rows"], measured["click_rate"]) == (len(LOG), pytest.approx(CLICKED.mean()))


@pytest.mark.parametrize(("kind", "column"), [("items", "item_id"), ("users", "user_id")])
def test_a_table_s_totals_are_left_out_and_refused_unless_vouched_for(project, tmp_path, kind, column):
    shop = Shop(users=1000, items=1000)
    log = shop.log(6000).select(THIN)
    table = log.group_by(column).aggregate([("clicked", "sum"), ("clicked", "mean")])
    earlier = shop.log(6000, sample=1).group_by(column).aggregate([("clicked", "mean")])
    table = table.join(earlier.rename_columns([column, "earlier_rate"]), column)
    project.init(log, "--live", *sets(f"data.{kind}={save(tmp_path / 'table.parquet', table)}"))
    assert project.spec.features.keys() & set(table.column_names) == {column, "earlier_rate"}
    assert (
        "# clicked_sum: number  # Left out: it holds this log's own clicks" in project.spec_file.read_text()
    )
    feature = f"{'item' if kind == 'items' else 'context'}.clicked_sum"
    (refusal,) = project.train(f"{feature}=number", status=3).json["refusals"]
    assert refusal.startswith("clicked_sum holds") and "`counter`" in refusal
    assert project.train(f"{feature}=number", f"{feature}.known_before=true").json["promoted"]


def funnel():
    """Under names that say nothing. A few of the rows that go on lack the click, as in real logs."""
    random = np.random.default_rng(0)
    goes_on = (CLICKED == 1) & (random.random(len(LOG)) < 0.5)
    goes_on[np.flatnonzero(CLICKED == 0)[:2]] = True
    return replaced(LOG.drop_columns("clicked"), a=CLICKED, b=goes_on.astype(int))


@pytest.mark.parametrize(("label", "other", "event"), [("a", "b", "click"), ("b", "a", "b")])
def test_another_step_of_the_funnel_is_no_feature(project, label, other, event):
    project.init(funnel(), "--live", label=label)
    assert (other in project.spec.features, project.spec.label.event) == (False, event)
    assert "looks like a leak" in project.train(f"context.{other}=boolean", status=3).json["refusals"][0]


def test_an_outcome_that_needs_no_click_is_known_by_its_name(project):
    random = np.random.default_rng(0)
    likes = (random.random(len(LOG)) < 0.03 + 0.05 * CLICKED).astype(int)
    project.init(replaced(LOG, is_like=likes, past_likes=random.poisson(3, len(LOG))))
    assert project.spec.features.keys() == {*THIN[:3], "past_likes"}


def test_a_purchase_label_must_name_its_event_before_it_is_counted(project):
    project.init(LOG.rename_columns([*THIN[:3], "Purchased"]), "--live", label="Purchased")
    assert project.spec.label.event == "Purchased"
    assert "event: Purchased" in project.train("label=Purchased", status=2).err
    project.init(LOG.rename_columns([*THIN[:3], "Purchased"]), label="Purchased")
    assert "stands for the event `click`" in project.train("label=Purchased").err


@pytest.mark.parametrize("days", [40, 9 * 365])
def test_a_row_far_ahead_is_named(project, days):
    times = LOG["timestamp"].to_numpy().copy()
    times[1000] += days * 86_400
    project.init(replaced(LOG, timestamp=times), "--live")
    assert "log.csv line 1002: its time is 20" in project.train(status=2).err


def test_guests_are_no_user(project):
    is_guest = np.random.default_rng(0).random(len(LOG)) < 0.35
    project.init(replaced(LOG, user_id=np.where(is_guest, "undefined", LOG["user_id"])), "--live")
    assert project.spec.anonymous == ("undefined",)
    assert project.train().json["metrics"]["groups"] < 100
    scorer = Scorer.load(project.store)
    guest, nobody = (
        scorer.score(of, ["i0"], explain=True)["scores"] for of in ({"user_id": "undefined"}, {})
    )
    assert guest == nobody
    experiment = Deployment(scorer, scorer, Experiment(number=1, version=1, share=0.5, by="user_id"))
    assert [bool(experiment.choose({"user_id": user})[1]) for user in ("undefined", "u1")] == [False, True]
    assert "list it under `anonymous`" in project.train("anonymous=[]", "label.event=click", status=3).err


def test_init_says_when_another_id_names_the_visitor(project):
    is_guest = np.random.default_rng(0).random(len(LOG)) < 0.8
    log = replaced(LOG, cookie_id=LOG["user_id"], user_id=np.where(is_guest, None, LOG["user_id"]))
    assert "--set user_id=cookie_id" in project.init(log).err
    assert "cookie_id" not in project.init(replaced(LOG, cookie_id=LOG["user_id"])).err


def test_a_few_dates_are_the_time(project):
    dates = np.sort(np.resize([f"2026-05-{day}" for day in (20, 21, 22, 22)], len(LOG)))
    project.init(replaced(LOG, timestamp=dates), "--live")
    assert project.spec.time.column == "timestamp"


@pytest.mark.parametrize(("first", "status", "words"), [(0, 2, "leading zeros"), (20, 0, "Warning: ")])
def test_a_table_that_misses_many_rows_is_named_with_an_id_from_each_side(
    project, tmp_path, first, status, words
):
    numbers = np.array([int(item[1:]) for item in LOG["item_id"].to_pylist()])
    table = save(tmp_path / "items.parquet", {"item_id": range(first, 60), "price": np.arange(first, 60) / 2})
    ids = [f"{number:02}" if status else str(number) for number in numbers]
    said = project.init(replaced(LOG, item_id=ids), *sets(f"data.items={table}"), status=status).err
    assert (
        words in said and f"{(numbers < (first or 10)).mean():.0%} of the log's rows match no item_id" in said
    )
    assert 'the log has "' in said and 'and the table "' in said


def test_a_moment_scores_the_same_however_it_is_spelled(project):
    tokyo, times = ZoneInfo("Asia/Tokyo"), 1_700_000_000 + 1500 * np.arange(len(LOG))
    local = [datetime.fromtimestamp(time, tokyo).replace(tzinfo=None) for time in times.tolist()]
    log = replaced(LOG, timestamp=list(map(str, local)), clicked=CLICKED * [at.hour < 12 for at in local])
    assert "set time.zone" in project.init(log).err
    assert "time.zone" not in project.init(log, *sets("time.zone=Asia/Tokyo")).err
    project.train()
    scorer, morning = Scorer.load(project.store), datetime(2025, 3, 4, 5, tzinfo=tokyo)
    spellings = [
        "2025-03-04 05:00:00",
        morning.astimezone(UTC).isoformat(),
        morning.timestamp(),
        "2025-03-04T05:00Z",
    ]
    *same, afternoon = (scorer.score({"timestamp": at}, ["i0"])["scores"][0]["score"] for at in spellings)
    assert len(set(same)) == 1 and same[0] > 2 * afternoon
    assert "Asia/Tokyo" in project.train("time.zone=Asia/Tokio", status=2).err


def test_two_files_and_workbooks_are_refused_for_what_they_are(project, tmp_path):
    for log in (LOG.drop_columns("clicked"), LOG.filter(CLICKED == 1)):
        assert "two files" in project.init(log, status=2).err
    for name in ("log.xlsx", "renamed.csv"):
        with zipfile.ZipFile(tmp_path / name, "w") as workbook:
            workbook.writestr("[Content_Types].xml", "")
        assert "workbook" in cli("init", tmp_path / name, "--label", "y", "-o", tmp_path / "a", status=2).err


def requests(random):
    """Of ten items each, whose rows are a second apart. The names say nothing."""
    request, place = np.divmod(np.arange(6000), 10)
    item = np.concatenate([random.permutation(200)[:10] for _ in range(600)])
    return {
        "ts": 1_750_000_000 + 5 * request,
        "a": request + 500,
        "user_id": random.integers(100, size=600)[request],
        "b": random.choice(["x", "y", "z"], 600)[request],
        "c": item,
        "d": (random.lognormal(10, 2, 200).astype(int) + 1)[item],
        "e": random.random(6000),
        "f": place,
        "clicked": (random.random(6000) < random.random(200)[item] ** 3).astype(int),
    }


def test_a_request_settles_the_sides_and_the_item_s_id(project):
    project.init(requests(np.random.default_rng(0)))
    spec = project.spec
    assert (spec.request, spec.item_id, spec.position, list(spec.context)) == (
        "a",
        "c",
        "f",
        ["ts", "user_id", "b"],
    )
    assert {name: feature.spec_keys() for name, feature in spec.item.items()} == {
        "c": {"type": "category"},
        "d": {"type": "number"},
        "e": {"type": "number", "inline": True},
    }


@pytest.mark.parametrize("time", ["ts", None])
def test_the_split_keeps_a_request_whole(tmp_path, time):
    log = requests(np.random.default_rng(0))
    log["ts"] += 7 * log["f"]
    spec = quick(
        {"label": "clicked", "time": time, "request": "a", "item": {"c": "category"}}, model={"kind": "wide"}
    )
    train(tmp_path / "m", spec, log)
    for part in ("training", "validation", "test"):
        rows = read_table(tmp_path / f"m/1/training/{part}.arrows")
        assert set(np.unique(rows[REQUEST].values, return_counts=True)[1]) == {10}


def test_a_refit_that_is_worse_than_the_fit_is_not_served(tmp_path, monkeypatch):
    from widerank_training.trainer import fit

    def spoiled(run, loop):
        if run.prepared.folder.name == "refit":
            loop.best.wide[:] = np.random.default_rng(0).normal(size=loop.best.wide.shape)
        settle(run, loop)

    settle, spec = fit.settle, quick({"label": "clicked", "item": {"item_id": "category"}}, crosses=[])
    train(tmp_path / "fit", spec, LOG)
    spec["training"] = spec["training"] | {"refit": True}
    train(tmp_path / "refit", spec, LOG)
    monkeypatch.setattr(fit, "settle", spoiled)
    train(tmp_path / "spoiled", spec, LOG)
    rows = tmp_path / "fit.parquet"
    assert predictions(tmp_path / "spoiled", rows).tolist() == predictions(tmp_path / "fit", rows).tolist()
    assert (
        Store(tmp_path / "refit").manifest(1).training_rows
        > Store(tmp_path / "fit").manifest(1).training_rows
    )
