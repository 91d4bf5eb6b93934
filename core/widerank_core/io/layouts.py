"""Recognising logs that are not one row for each shown item, so that a message can name the cause."""

import re

_LIBSVM = re.compile(r"[+-]?[0-9.]+(?: (?:qid|[0-9]+)(?::[0-9.eE+-]+){1,2}){2}")
_LABELLED_ITEMS = re.compile(r"(?:^|[\t,\"])\w+-[01](?: \w+-[01])++\"?\s*$")
_GUIDE = 'The guide\'s "Logs of another shape" has the few lines of DuckDB that flatten it.'
TWO_FILES = 'If impressions and clicks are in two files, the guide\'s "Logs of another shape" joins them.'
_ONE_ROW_PER_RANKING = (
    "holds a list, as in a log with one row for each ranking. Widerank needs one for each shown item. "
    + _GUIDE
)


def foreign_layout(text: str) -> str | None:
    """What is wrong with a line or a label that looks like libsvm's, or like MIND's `N1-0 N2-1`."""
    if _LIBSVM.match(text):
        return f"is in libsvm's format, which has no columns. {_GUIDE}"
    return _ONE_ROW_PER_RANKING if _LABELLED_ITEMS.search(text[-10_000:]) else None


def ranking_in(label: object) -> str | None:
    """The same for a label's cell, where any list is a sign of it."""
    if isinstance(label, list) or (isinstance(label, str) and label.startswith(("[", "{"))):
        return _ONE_ROW_PER_RANKING
    return foreign_layout(label) if isinstance(label, str) else None
