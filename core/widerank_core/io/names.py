"""Matching the spec's column names to a file's."""

import re
import unicodedata
from collections.abc import Sequence

from widerank_core.errors import BadValue, shown


def without_type(name: str) -> tuple[str, str | None]:
    """RecBole's headers add a type to each name, as in `item_id:token`."""
    typed = re.fullmatch(r"(.+):((?:token|float)(?:_seq)?)", name)
    return (typed[1], typed[2]) if typed else (name, None)


def folded(name: str) -> str:
    """`User ID`, `user-id` and `user_id` are one name."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", without_type(name.strip())[0]).casefold())


def find_column(name: str, columns: Sequence[str]) -> int | None:
    """The place of a column. An exact match wins; two equally good ones are an error."""
    for spelling in (str.strip, folded):
        places = [place for place, column in enumerate(columns) if spelling(column) == spelling(name)]
        if len(places) > 1:
            raise BadValue(
                f"columns {places[0] + 1} and {places[1] + 1} both match {shown(name)}; rename one"
            )
        if places:
            return places[0]
    return None
