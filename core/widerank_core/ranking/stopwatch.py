"""The seconds that a request spends in each stage."""

from time import perf_counter


class Stopwatch:
    def __init__(self) -> None:
        self._started = self._last = perf_counter()
        self.stages: dict[str, float] = {}

    def lap(self, stage: str) -> None:
        now = perf_counter()
        self.stages[stage] = self.stages.get(stage, 0.0) + now - self._last
        self._last = now

    @property
    def milliseconds(self) -> float:
        """From the start to the last lap."""
        return round(1000 * (self._last - self._started), 3)
