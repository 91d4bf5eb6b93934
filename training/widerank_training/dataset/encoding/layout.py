"""Laying out a spec's features and crosses, from training rows alone."""

from collections.abc import Mapping, Sequence

import numpy as np

from widerank_core.column import Array, Table, row_count
from widerank_core.features.crosses import combinations, keys_for_crosses, split_by_cross_terms
from widerank_core.features.feature import Observed
from widerank_core.features.field import Field
from widerank_core.features.layout import CrossField, Layout
from widerank_core.spec.schema import Cross, Spec

_SMALLEST_CROSS, _LARGEST_CROSS = 2**16, 2**22


def feature_fields(
    spec: Spec, sample: Table, vocabularies: Mapping[str, Array], earlier: Layout | None
) -> list[Field]:
    """By name, so that the order of the spec's lines does not matter.

    A warm start has an `earlier` layout.
    """
    fields, is_paper = [], spec.training.recipe == "paper"
    for name, feature in sorted(spec.features.items()):
        before = [field for field in earlier.fields if field.feature == name] if earlier else []
        fields += feature.fields(
            Observed(name, spec.side_of(name), sample[name], vocabularies.get(name), before, is_paper)
        )
    return fields


def cross_fields(
    spec: Spec,
    crosses: Sequence[Cross],
    fields: list[Field],
    sample: Table,
    rows: int,
    earlier: Layout | None,
) -> list[CrossField]:
    sizes = {frozenset(cross.features): cross.size for cross in earlier.crosses} if earlier else {}
    laid_out = []
    for cross in crosses:
        size = (
            cross.hash_buckets or sizes.get(frozenset(cross.features)) or _size(cross, fields, sample, rows)
        )
        laid_out.append(CrossField(features=cross.features, side=spec.side_of_all(cross.features), size=size))
    return laid_out


def _size(cross: Cross, fields: list[Field], sample: Table, rows: int) -> int:
    """About four buckets for each combination that the log is likely to hold."""
    piece = next(split_by_cross_terms(sample, [cross.features], row_count(sample)))
    keys = keys_for_crosses([f for f in fields if f.is_main and f.feature in cross.features], piece)
    _, counts = np.unique(combinations(list(keys.values())).values, return_counts=True)
    # Combinations seen once tell how fast new ones still turn up.
    expected = len(counts) + (counts == 1).sum() * (np.sqrt(rows / row_count(piece)) - 1)
    return int(np.clip(2 ** np.ceil(np.log2(4 * expected)), _SMALLEST_CROSS, _LARGEST_CROSS))
