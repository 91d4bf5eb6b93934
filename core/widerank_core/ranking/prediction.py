"""Stage: onnxruntime. It gives each candidate a prediction for each of the version's outcomes."""

from dataclasses import dataclass

from widerank_core.column import Table, slice_rows
from widerank_core.logits import sigmoid
from widerank_core.model.graphs import Arrays
from widerank_core.model.loaded_version import LoadedVersion
from widerank_core.model.parallel import ParallelRunner
from widerank_core.ranking.encoding import Inputs


@dataclass(slots=True)
class Predictions:
    by_outcome: Arrays
    outputs: Arrays  # The graphs' own, for explanations.


def predict(
    loaded: LoadedVersion, runner: ParallelRunner, inputs: Inputs, counters: Table, is_explained: bool
) -> Predictions:
    model = loaded.model
    count = len(inputs.items.half)

    def run(start: int, stop: int) -> Arrays:
        items = {"item_half": inputs.items.half[start:stop], "item_wide": inputs.items.wide[start:stop]}
        keys, counts = (
            table if stop - start == count else slice_rows(table, start, stop)
            for table in (inputs.item_keys, counters)
        )
        return model.for_context(inputs.context, inputs.context_keys, items, keys, counts, is_explained)

    outputs = runner.run(run, count, loaded.pair_cost, inputs.terms)
    return Predictions(
        {name: sigmoid(outputs[logit]) for name, logit in model.graphs.outcomes.items()}, outputs
    )
