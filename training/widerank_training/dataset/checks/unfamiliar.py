"""Warning of a feature whose values a version mostly does not know.

Whatever form a file writes its values in, a misreading shows as values that are unknown or missing.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from widerank_core.column import Array, Table, row_count, take_rows
from widerank_core.errors import shown
from widerank_core.features.encoder import coverage_by_feature
from widerank_core.features.field import FIRST_VALUE_INDEX, MISSING_INDEX, OOV_INDEX
from widerank_core.features.vocabulary import ArrayVocabularies
from widerank_core.io.output import as_text
from widerank_core.io.rows import ParsedBatch
from widerank_core.progress import say
from widerank_core.spec.schema import Spec
from widerank_core.store.bundle import Bundle

_ROWS_PER_BATCH = 4_000
_FEWEST_ROWS = 5
_STANDARD_ERRORS = 3

RawValue = Callable[[str, Array], Any]  # From a feature's name and an array of one row's index.


class UnfamiliarValues:
    """It looks at a sample of each batch, for the features that `spec` shares with the version."""

    def __init__(self, bundle: Bundle, spec: Spec) -> None:
        self._manifest, self._vocabularies = bundle.manifest, ArrayVocabularies(bundle.vocabulary_tables())
        self._fields = [
            field
            for field in bundle.manifest.layout.fields
            if field.is_main and field.feature in spec.features.keys() - spec.live_features.keys()
        ]
        self._rows = 0.0
        self._looked_at = 0
        self._counts: dict[tuple[str, int], float] = defaultdict(float)
        self._seen: dict[str, Any] = {}  # An unknown value of each feature.

    def add(self, table: Table, raw_value: RawValue) -> None:
        fields = [field for field in self._fields if field.feature in table]
        if not (fields and (count := row_count(table))):
            return
        rows = np.random.default_rng(0).permutation(count)[:_ROWS_PER_BATCH]
        self._rows, self._looked_at = self._rows + count, self._looked_at + len(rows)
        for name, states in coverage_by_feature(fields, self._vocabularies, take_rows(table, rows)).items():
            for state in (MISSING_INDEX, OOV_INDEX):
                self._counts[name, state] += count * float((states == state).mean())
            for row in rows[states == OOV_INDEX][:20] if self._seen.get(name) is None else ():
                if self._seen.get(name) is None:
                    self._seen[name] = raw_value(name, np.array([row]))

    def add_batch(self, batch: ParsedBatch) -> None:
        self.add(batch.table, lambda name, row: batch.raw(name, row)[0])

    def warn(self, spared: Container[str | None] = ()) -> None:
        for (name, state), count in self._counts.items():
            rates, share = self._manifest.rates[name], count / self._rows
            usual = rates.unknown if state == OOV_INDEX else rates.missing
            if name not in spared and _is_far_more(share, usual, self._looked_at):
                seen = _in_words(self._seen.get(name)) if state == OOV_INDEX else "no value"
                problem = "unknown" if state == OOV_INDEX else "missing"
                say(
                    f"Warning: {name} is {problem} in {share:.0%} of these rows, against {usual:.0%} in "
                    f"training. Seen: {seen}. Expected: values such as {_in_words(self._expected(name))}."
                )

    def warn_of_table(self, id_feature: str) -> None:
        """A table may hold many items or users that the log lacks. Its ids need only cover the known ones."""
        (ids,) = (field for field in self._fields if field.feature == id_feature)
        known = self._rows - self._counts[ids.feature, OOV_INDEX]
        self.warn(spared=[ids.feature] if known >= 0.8 * (ids.size - FIRST_VALUE_INDEX) else [])

    def _expected(self, name: str) -> Any:
        example = self._manifest.example
        item = example["candidates"][0]
        return (example["context"] | {self._manifest.spec.item_id: item["id"]} | item["features"]).get(name)


def _is_far_more(share: float, usual: float, rows: int) -> bool:
    """Three times as often and a tenth of the rows more, or half of the rows that used to be fine."""
    bound = min(3 * usual + 0.1, (1 + usual) / 2)
    return rows >= _FEWEST_ROWS and share > max(
        bound, usual + _STANDARD_ERRORS * math.sqrt(usual * (1 - usual) / rows)
    )


def _in_words(value: Any) -> str:
    return shown(as_text(value)).replace('\\"', "'") if isinstance(value, list | dict) else shown(value)
