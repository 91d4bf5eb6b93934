"""Laying out a spec's features and crosses, from training rows alone."""

from collections.abc import Mapping, Sequence

import numpy as np

from widerank_core.column import Array, Table, row_count
from widerank_core.crosses import combinations
from widerank_core.encoding import keys_for_crosses, pieces
from widerank_core.layout import FIRST_VALUE_ROW, CrossField, CrossSide, Field, FieldKind, Layout
from widerank_core.spec import Cross, Spec
from widerank_core.vocabulary import table_digest

COARSE_BUCKETS, FINE_BUCKETS = 32, 256
_SMALLEST_CROSS, _LARGEST_CROSS = 2**16, 2**22


def bucket_edges(numbers: Array, buckets: int) -> tuple[float, ...]:
    """Edges between neighbouring values, for buckets of about equal counts.

    A value too common for one bucket gets its own, and the rest share the others: a column that is nine
    tenths zeros still has its last tenth resolved.
    """
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    starts = np.arange(1, len(values))
    if len(values) > buckets:
        share = float(counts.sum())
        for _ in range(32):  # Settles on the count per bucket at which the capped counts fill them all.
            share = np.minimum(counts, share).sum() / buckets
        capped = np.minimum(counts, share)
        starts = np.flatnonzero(np.diff((capped.cumsum() - capped / 2) // share)) + 1
    below, above = values[starts - 1], values[starts]
    middles = below / 2 + above / 2
    return tuple(np.where(middles > below, middles, above).tolist())


def feature_fields(
    spec: Spec, sample: Table, vocabularies: Mapping[str, Array], earlier: Layout | None
) -> list[Field]:
    """A warm start passes the `earlier` layout, whose bucket edges stay."""
    kept = {(field.feature, field.kind): field.edges for field in earlier.fields} if earlier else {}
    fields = []

    def add(name: str, kind: FieldKind, values: int, **details: object) -> None:
        common = {
            "feature": name,
            "side": spec.side_of(name),
            "is_list": spec.features[name].type == "categories",
        }
        fields.append(
            Field.model_validate(common | {"kind": kind, "size": FIRST_VALUE_ROW + values} | details)
        )

    # By name, so that the order of the spec's lines does not change the model.
    for name, feature in sorted(spec.features.items()):
        if feature.hash_buckets:
            add(name, "hashed", feature.hash_buckets)
        elif feature.is_categorical:
            add(name, "vocabulary", len(vocabularies[name]), table=table_digest(vocabularies[name]))
        elif feature.type == "time":
            add(name, "hour", 24)
            add(name, "weekday", 7)
        else:
            values, embedded = sample[name].values, spec.training.recipe != "paper"
            coarse = feature.boundaries or kept.get((name, "buckets")) or bucket_edges(values, COARSE_BUCKETS)
            fine = kept.get((name, "fine_buckets")) or bucket_edges(values, FINE_BUCKETS)
            add(name, "buckets", len(coarse) + 1, edges=coarse, embedded=embedded)
            add(name, "fine_buckets", len(fine) + 1, edges=fine, embedded=embedded)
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
        sides = {spec.side_of(name) for name in cross.features}
        side: CrossSide = sides.pop() if len(sides) == 1 else "pair"
        size = (
            cross.hash_buckets or sizes.get(frozenset(cross.features)) or _size(cross, fields, sample, rows)
        )
        laid_out.append(CrossField(features=cross.features, side=side, size=size))
    return laid_out


def _size(cross: Cross, fields: list[Field], sample: Table, rows: int) -> int:
    """About four buckets for each combination that the log is likely to hold."""
    piece = next(pieces(sample, [cross.features], row_count(sample)))
    keys = keys_for_crosses([f for f in fields if f.is_main and f.feature in cross.features], piece)
    _, counts = np.unique(combinations(list(keys.values())).values, return_counts=True)
    # Combinations seen once tell how fast new ones still turn up.
    expected = len(counts) + (counts == 1).sum() * (np.sqrt(rows / row_count(piece)) - 1)
    return int(np.clip(2 ** np.ceil(np.log2(4 * expected)), _SMALLEST_CROSS, _LARGEST_CROSS))
