"""The label: which of its values are clicks, or which column counts the impressions of rolled-up rows."""

from collections import Counter
from contextlib import suppress
from functools import partial

import numpy as np

from widerank_core.column import Array
from widerank_core.errors import BadValue, WiderankError, shown
from widerank_core.features.feature import each
from widerank_core.features.kinds.category import category
from widerank_core.features.kinds.number import Number
from widerank_core.io.cells import ArrowCells, python_values
from widerank_core.io.labelled import labels
from widerank_core.progress import say
from widerank_core.spec.schema import Label
from widerank_training.schema import hints
from widerank_training.schema.sample import Sample


def draft_label(sample: Sample, name: str, label: Label) -> tuple[Label, Array]:
    """Also each row's label. For a rolled-up row, that of one of its impressions."""
    label = label.model_copy(update={"column": name})
    if "positive" not in label.model_fields_set and (
        out_of := label.out_of or _impressions_column(sample, name)
    ):
        clicks, impressions = (_counts(sample, sample.name_of(column)) for column in (name, out_of))
        if clicks is None or impressions is None:
            raise WiderankError(f"with label.out_of, {name} and {out_of} must hold whole numbers from 0 up")
        draws = np.random.default_rng(0).random(len(clicks))
        return Label(column=name, out_of=out_of), (draws * impressions < clicks).astype(np.float32)
    return _two_classes(sample, name, label)


def _counts(sample: Sample, name: str) -> Array | None:
    with suppress(BadValue):
        values = Number().parse_cells(ArrowCells(sample.cells[name])).values
        return values if ((values >= 0) & (values % 1 == 0)).all() else None
    return None


def _impressions_column(sample: Sample, label: str) -> str | None:
    """It is never below the label, and the label rises with it.

    A rating may look alike, so a name must agree.
    """
    if (clicks := _counts(sample, label)) is None or clicks.max() <= 1:
        return None
    merits = {}
    for name in sample.cells.keys() - {label}:
        if (counts := _counts(sample, name)) is not None and (counts >= clicks).all() and np.ptp(clicks):
            rise = np.corrcoef(counts, clicks)[0, 1] if np.ptp(counts) else 0
            is_named, has_zeros = hints.suggests(name, hints.IMPRESSIONS), clicks.min() == 0
            signs = (
                is_named
                + hints.suggests(label, hints.CLICKS)
                + int(rise > 0.3)
                + int(has_zeros and rise > 0.3)
            )
            merits[name] = (signs, rise)
    return max((name for name in merits if merits[name][0] >= 2), key=merits.__getitem__, default=None)


def _two_classes(sample: Sample, name: str, label: Label) -> tuple[Label, Array]:
    try:
        ArrowCells(sample.cells[name]).apply(partial(labels, label))  # It names a list for what it is.
        texts = each(category, python_values(sample.cells[name]))
    except BadValue as error:
        raise WiderankError(f"{sample.locate(error.index)}, column {name}: {error}") from None
    counts = Counter(text.casefold() for text in texts)
    usual = {text.casefold() for text in label.positive + label.negative}
    is_stated = "positive" in label.model_fields_set
    if (
        len(counts) == 2
        and "" not in counts
        and not is_stated
        and (not usual & counts.keys() or "-1" in counts)
    ):
        # The rarer value is the click, unless its own words deny it.
        def negativity(text: str) -> tuple[bool, int]:
            (other,) = counts.keys() - {text.casefold()}
            return hints.denies(text, other), counts[text.casefold()]

        positive, negative = sorted({text.casefold(): text for text in texts}.values(), key=negativity)
        label = Label(column=label.column, positive=(positive,), negative=(negative,))
        say(f"Warning: guessed that {shown(positive)} is the click and {shown(negative)} is not; check that.")
    clicks = ArrowCells(sample.cells[name]).apply(partial(labels, label)).values
    if len(strays := np.flatnonzero(np.isnan(clicks))):
        first = int(strays[np.lexsort((sample.rows[strays], sample.file_numbers[strays]))[0]])
        raise WiderankError(
            f"{sample.locate(first)}, column {name}: {shown(texts[first])} is neither positive nor "
            f"negative, like {len(strays):,} of {len(texts):,} rows. Mend them, or say which values are "
            "which, as in --set 'label.positive=[4, 5]' --set 'label.negative=[1, 2, 3]'. If it "
            "counts clicks, pass --set label.out_of=COLUMN"
        )
    if clicks.min() == clicks.max():
        raise WiderankError(
            f"column {name} has a single class: {len(texts):,} rows are all like {shown(texts[0])}"
        )
    return label, clicks
