"""Stage: the value. From a candidate's predictions to the number that it is ranked by."""

from widerank_core.column import Array
from widerank_core.model.graphs import SCORE
from widerank_core.ranking.candidates import Candidates
from widerank_core.ranking.prediction import Predictions


def values_of(candidates: Candidates, predictions: Predictions) -> Array:
    scores = predictions.by_outcome[SCORE]
    return scores if candidates.bids is None else scores * candidates.bids
