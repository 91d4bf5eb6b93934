"""The label: which of its values are clicks, which event it is, or which column counts its impressions."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from widerank_core.column import Array, Table
from widerank_core.errors import BadValue, WiderankError, shown
from widerank_core.features.feature import Feature, each
from widerank_core.features.kinds.boolean import flag_text
from widerank_core.features.kinds.number import MISSING_WORDS, Number
from widerank_core.io.cells import ArrowCells, python_values
from widerank_core.io.labelled import labels
from widerank_core.io.layouts import TWO_FILES
from widerank_core.spec.schema import CLICK, NAMES_A_VIEW, VIEW, Label
from widerank_training.dataset.checks.columns import funnel_step
from widerank_training.schema import hints
from widerank_training.schema.sample import Sample


@dataclass(frozen=True)
class DraftedLabel:
    label: Label
    clicks: Array  # Each row's label. For a rolled-up row, that of one of its impressions.
    guess: str | None = None  # What the user should check.
    stray: WiderankError | None = None  # It stands, unless those rows turn out to be other events.


def draft_label(sample: Sample, name: str, label: Label) -> DraftedLabel:
    label = label.model_copy(update={"column": name})
    if "positive" not in label.model_fields_set and (
        out_of := label.out_of or _impressions_column(sample, name)
    ):
        clicks, impressions = (_counts(sample, sample.name_of(column)) for column in (name, out_of))
        if clicks is None or impressions is None:
            raise WiderankError(f"with label.out_of, {name} and {out_of} must hold whole numbers from 0 up")
        draws = np.random.default_rng(0).random(len(clicks))
        rolled_up = Label(column=name, out_of=out_of, event=label.event)
        return DraftedLabel(rolled_up, (draws * impressions < clicks).astype(np.float32))
    return _two_classes(sample, name, label)


def event_of(label: Label, others: Table, features: Mapping[str, Feature], clicks: Array) -> str:
    """`click`, unless the label is named like a later step, or another column is the click."""
    if label.event:
        return label.event
    is_event_name = any(map(NAMES_A_VIEW.search, label.negative))
    name = label.positive[0] if is_event_name else label.column
    if hints.names_the_click(name) or hints.suggests(name, hints.CLICKS - {"conversions"}):
        return CLICK
    steps = (funnel_step(features[other], column, clicks) for other, column in others.items())
    has_click = any(map(hints.names_the_click, others)) or any(s and s.kind == "earlier step" for s in steps)
    return name if (has_click or Label(column=name).is_named_like_a_later_step) and name != VIEW else CLICK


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
            is_named = hints.suggests(name, hints.IMPRESSIONS)
            has_zeros = clicks.min() == 0
            signs = (
                is_named
                + hints.suggests(label, hints.CLICKS)
                + int(rise > 0.3)
                + int(has_zeros and rise > 0.3)
            )
            merits[name] = (signs, rise)
    return max((name for name in merits if merits[name][0] >= 2), key=merits.__getitem__, default=None)


def _two_classes(sample: Sample, name: str, label: Label) -> DraftedLabel:
    cells = ArrowCells(sample.cells[name])
    try:
        cells.apply(partial(labels, label))  # It names a list for what it is.
        texts = each(flag_text, python_values(cells.array))
    except BadValue as error:
        raise WiderankError(f"{sample.locate(error.index)}, column {name}: {error}") from None
    guess = None
    if "positive" not in label.model_fields_set and (classes := _guessed_classes(texts, label)):
        positive, negative, guess = classes
        label = Label(**label.model_dump(exclude_unset=True), positive=positive, negative=negative)
    clicks = cells.apply(partial(labels, label)).values
    stray = None
    if len(strays := np.flatnonzero(np.isnan(clicks))):
        first = int(strays[np.lexsort((sample.rows[strays], sample.file_numbers[strays]))[0]])
        advice = TWO_FILES
        if texts[first]:
            advice = (
                "Mend them, or say which values are which, as in --set 'label.positive=[4, 5]' --set "
                "'label.negative=[1, 2, 3]'. If it counts clicks, pass --set label.out_of=COLUMN"
            )
        elif (clicks == 0).any():
            advice = (
                "If an empty cell means no click too, pass --set label.positive=1 "
                "--set 'label.negative=[0, \"\"]'"
            )
        stray = WiderankError(
            f"{sample.locate(first)}, column {name}: {shown(texts[first])} is neither positive nor "
            f"negative, like {len(strays):,} of {len(texts):,} rows. {advice}"
        )
    if not ((clicks == 0).any() and (clicks == 1).any()):
        raise stray or WiderankError(
            f"column {name} has a single class: {len(texts):,} rows are all like {shown(texts[0])}. "
            + TWO_FILES
        )
    return DraftedLabel(label, np.nan_to_num(clicks), guess, stray)


def _guessed_classes(texts: list[str], usual: Label) -> tuple[tuple[str, ...], tuple[str, ...], str] | None:
    """The positive values, the negative ones, and the guess in words. None where the usual ones stand."""
    counts = Counter(text.casefold() for text in texts)
    spelled = {text.casefold(): text for text in texts}
    blanks = [spelled[text] for text in counts if text in MISSING_WORDS]
    values = [spelled[text] for text, _ in counts.most_common() if text not in MISSING_WORDS]
    if blanks and len(values) == 1 and values[0].casefold() not in usual.negative:
        positive = usual.positive if values[0].casefold() in usual.positive else (values[0],)
        guess = f"assumed that an empty {usual.column} means no click, as after a LEFT JOIN"
        return positive, (*usual.negative, *sorted({"", *blanks})), guess
    if blanks or len(values) < 2:
        return None
    if len(values) > 2:  # Among several events, the commonest is the view.
        values[1:] = filter(hints.names_the_click, values[1:])
        if len(values) != 2 or not NAMES_A_VIEW.search(values[0]):
            return None
    elif {*usual.positive, *usual.negative} & counts.keys() and "-1" not in counts:
        return None
    elif hints.denies(values[1], values[0]) and not hints.denies(values[0], values[1]):
        values.reverse()  # The rarer value is the click, unless its own words deny it.
    negative, clicked = values
    return (clicked,), (negative,), f"guessed that {shown(clicked)} is the click and {shown(negative)} is not"
