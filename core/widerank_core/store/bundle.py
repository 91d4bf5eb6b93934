"""A version's folder: manifest, ONNX graphs, vocabularies, training state and report."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from widerank_core.column import Array, Table
from widerank_core.errors import DamagedStore
from widerank_core.features.layout import Layout
from widerank_core.features.vocabulary import table_digest
from widerank_core.files import hold_for, map_array, save_array
from widerank_core.hashing import digest, file_digest
from widerank_core.records import Record, read_record, write_record
from widerank_core.spec.schema import Spec
from widerank_core.store.migrations import migrate_manifest

MANIFEST = "manifest.json"
REPORT = "report.html"
TRAINING_STATE = "training"
_VOCABULARIES = "vocabularies"
_MANIFEST_DIGEST = "manifest.digest"


class Probe(Record):
    """A request with the scores that it must get, in the order of its candidates."""

    request: dict[str, Any]
    scores: tuple[float, ...]


def as_rows(spec: Spec, pairs: Iterable[tuple[dict[str, Any], dict[str, Any]]]) -> Table:
    """A row of a log for each pair of a stored request and one of its candidates."""
    rows = [request["context"] | {spec.item_id: c["id"]} | c["features"] for request, c in pairs]
    return {name: feature.parse([row.get(name) for row in rows]) for name, feature in spec.features.items()}


class Rates(Record):
    """Of one feature: the shares of test rows with no value, and with one outside the vocabulary."""

    missing: float
    unknown: float


class ClickRate(Record):
    rate: float
    rows: float  # Their effective number under the weights, which sets the noise in the rate.


class DataSummary(Record):
    """What the gate and the next run need to know of the files that a version was trained on."""

    run: str | None = None  # Versions that were exported from one training run share it.
    click_rate: ClickRate
    # By the end of each day, in UTC, that holds a fair share of the rows.
    click_rates_by_day: dict[int, ClickRate] = {}
    leaks: dict[str, str] = {}  # The features that cannot be known before the click, each with the reason.
    training_digest: str | None = None
    validation_digest: str | None = None  # Of the files that `data.validation` names.
    tested_on_validation_files: bool = False
    # False for validation files with so many identical rows that content does not tell rows apart.
    test_rows_are_traceable: bool = True
    # Where all the files are from `dataset`: the time from which they hold the log folder's rankings.
    logged_since: float | None = None
    trained_until: float | None = None  # The time up to which this version and its ancestors have those.


class Difference(Record):
    """In one metric, between two scorings of the same rows."""

    value: float
    interval: tuple[float, float] | None  # 95%. None where there are too few rows or groups.

    def verdict(self, metric: str) -> str:
        if not self.interval or self.interval[0] <= 0 <= self.interval[1]:
            return "within noise" if self.interval else "too few to tell"
        return "better" if (self.value < 0) == (metric == "log_loss") else "worse"


class Verdict(Record):
    """The gate's. A version with no `refusals` passes."""

    against: int | None = None  # The version that was live.
    refusals: tuple[str, ...] = ()
    figures: dict[str, float | int] = {}
    # On the test rows that are new to both versions.
    metrics: dict[str, bool | float | int | None] = {}
    live_metrics: dict[str, bool | float | int | None] = {}
    differences: dict[str, Difference] = {}


class Manifest(Record):
    format: int = 3
    created: str
    spec: Spec
    layout: Layout
    bias: float
    logit_scale: float = 1.0  # Calibration multiplies the stored weights' logit by it, before the bias.
    # The logit that each display position adds, by `position_slots`. Empty where the spec has no `position`.
    position_logits: tuple[float, ...] = ()
    student: tuple[int, ...] = ()  # The layers that are served, if they were distilled from the trained ones.
    hyperparameters: dict[str, Any]
    metrics: dict[str, bool | float | int | None]
    test_rows: str | None = None  # Their digest. Metrics compare only where it is the same.
    training_rows: int
    earlier_rows: int = 0  # Of the runs that this one continued, through warm starts.
    data: DataSummary
    rates: dict[str, Rates]
    example: dict[str, Any]
    probes: tuple[Probe, ...] = ()
    verdict: Verdict | None = None  # When it was published. Format 1 kept none.
    checksums: dict[str, str] = {}

    @classmethod
    def migrate(cls, content: dict[str, Any]) -> None:
        migrate_manifest(content)


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        return cls(folder, read_record(folder / MANIFEST, Manifest))

    @classmethod
    def seal(cls, folder: Path, manifest: Manifest) -> "Bundle":
        """Finish a folder: record each file's checksum in the manifest, and the manifest's own beside it."""
        own = (folder / MANIFEST, folder / _MANIFEST_DIGEST)
        files = sorted(path for path in folder.rglob("*") if path.is_file() and path not in own)
        checksums = {path.relative_to(folder).as_posix(): file_digest(path) for path in files}
        manifest = manifest.model_copy(update={"checksums": checksums})
        write_record(folder / MANIFEST, manifest)
        (folder / _MANIFEST_DIGEST).write_text(digest((folder / MANIFEST).read_bytes()))
        return cls(folder, manifest)

    def verify(self, training_state: bool = False) -> None:
        """Check the files that serving reads and, if asked, the training state too."""
        try:
            own = {MANIFEST: (self.folder / _MANIFEST_DIGEST).read_text(errors="replace")}
            for name, checksum in (own | self.manifest.checksums).items():
                wanted = training_state or not name.startswith(f"{TRAINING_STATE}/")
                if wanted and file_digest(self.folder / name) != checksum:
                    raise DamagedStore(f"{self.folder / name} is damaged: its checksum does not match")
        except OSError as error:
            raise DamagedStore(f"cannot read {error.filename}: {error.strerror}") from None

    def vocabulary_tables(self) -> dict[str, Array]:
        return {field.table: self.vocabulary(field.table) for field in self.manifest.layout.vocabularies}

    def vocabulary(self, table: str) -> Array:
        return read_vocabulary(self.folder, table)

    def hold(self, holder: object) -> None:
        """Keep `prune` from removing this version for as long as `holder` lives."""
        hold_for(holder, self.folder / MANIFEST)


def write_vocabularies(folder: Path, tables: dict[str, Array]) -> None:
    for name, keys in tables.items():
        save_array(folder / _VOCABULARIES / f"{name}.npy", keys)


def read_vocabulary(folder: Path, table: str) -> Array:
    path = folder / _VOCABULARIES / f"{table}.npy"
    with suppress(OSError, ValueError, EOFError):
        if table_digest(keys := map_array(path)) == table:
            return keys
    raise DamagedStore(f"{path} is missing or damaged")
