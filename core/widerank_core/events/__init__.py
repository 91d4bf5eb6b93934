"""The log folder: impressions, feedback, and the join of the two."""

from typing import Literal

# Whether a ranking without a view counts as not shown. "auto" decides by the clicked rankings.
Views = Literal["auto", "required", "optional"]
