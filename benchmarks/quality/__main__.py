"""`make bench-quality`. ARGS="counts apps" runs other data sets."""

import sys

from benchmarks.quality.compare import main

main(sys.argv[1:])
