"""Refusing a model that cannot fit in memory, before training starts."""

from itertools import pairwise

from widerank_core.errors import WiderankError
from widerank_core.features.layout import Layout
from widerank_core.resources import usable_memory
from widerank_core.spec.schema import Spec

# Weights, the optimiser's slots, the moving average, the best so far, and one copy in passing.
_DEEP_COPIES, _WIDE_COPIES = 5, 7
_BASE_BYTES = 10**9
_MOST_ROWS = 2**31 - 1


def check_fits(spec: Spec, layout: Layout) -> None:
    model = spec.model
    per_wide_row = 4 * _WIDE_COPIES * model.has_wide
    per_row = 4 * _DEEP_COPIES * model.embedding_dim * model.has_deep + per_wide_row + 8
    needs: dict[str, int] = {}
    for field in layout.fields:
        needs[
            f"the {field.size:,} rows of {field.feature}; lower {field.size_key} or model.embedding_dim"
        ] = field.size * per_row
    for cross in layout.crosses:
        needs[f"the cross {cross.name}; lower its hash_buckets"] = cross.size * per_wide_row
    if model.has_deep:
        widths = [len(layout.deep_inputs(model.embedding_dim)), *model.hidden]
        needs["the layers; lower model.hidden"] = 4 * _DEEP_COPIES * sum(a * b for a, b in pairwise(widths))
    needed, usable = _BASE_BYTES + sum(needs.values()), usable_memory()
    largest = max(needs, key=needs.__getitem__)
    if needed > usable:
        raise WiderankError(
            f"training this model needs about {needed / 1e9:,.1f} GB of memory, and {usable / 1e9:,.1f} GB "
            f"is usable here. The largest part is {largest}"
        )
    if layout.wide_rows > _MOST_ROWS:
        raise WiderankError(
            f"the model has more than {_MOST_ROWS:,} table rows. The largest part is {largest}"
        )
