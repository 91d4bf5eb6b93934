"""`make bench-quality`. ARGS="counts apps" runs other data sets, and ARGS=live the live features."""

import sys

from benchmarks.common import WORK
from benchmarks.quality import compare

WORK.mkdir(parents=True, exist_ok=True)
if sys.argv[1:] == ["live"]:
    # It loads LightGBM, which the other jobs do only once they are pinned.
    from benchmarks.quality import live

    live.main()
else:
    compare.main(sys.argv[1:])
