"""A run's crosses and target statistics: those of the spec, or of the previous version, or of a search."""

from widerank_core.column import Table
from widerank_core.features.field import Field
from widerank_core.progress import say
from widerank_core.spec.loading import in_yaml
from widerank_core.spec.schema import Cross
from widerank_training.dataset.rows.split import with_more_validation
from widerank_training.dataset.run import Run
from widerank_training.dataset.searches.crosses import Members, find_crosses
from widerank_training.dataset.searches.statistics import find_statistics


def choose_crosses(run: Run, fields: list[Field]) -> list[Cross]:
    spec, previous = run.spec, run.previous
    if not spec.model.has_wide:
        return []
    if spec.crosses is not None:
        return list(spec.crosses)
    if previous:
        kept = (cross for cross in previous.layout.crosses if set(cross.features) <= set(spec.features))
        return [Cross(features=cross.features) for cross in kept]
    found = find_crosses(*_evidence(run, fields))
    lines = [f"  - {in_yaml(g.members)}  # validation loss -{g.share:.2%}" for g in found]
    heading = "Found these crosses; paste them into the spec to keep them:\ncrosses:"
    say("\n".join([heading, *lines]) if found else "No cross helps on validation rows:\ncrosses: []")
    return [Cross(features=gain.members) for gain in found]


def choose_statistics(run: Run, fields: list[Field], rows: int) -> list[Members]:
    spec, previous = run.spec, run.previous
    if spec.target_statistics is not None:
        return list(spec.target_statistics)
    if previous:
        return [
            s.features for s in previous.layout.target_statistics if set(s.features) <= set(spec.features)
        ]
    return [] if spec.training.recipe == "paper" else find_statistics(spec, rows, *_evidence(run, fields))


def _evidence(run: Run, fields: list[Field]) -> tuple[list[Field], Table, Table]:
    """The fields that can be combined, the rows to fit, and the rows to judge by."""
    spec, rows = run.spec, (run.prepared.sample, run.prepared.validation)
    fields = [field for field in fields if spec.features[field.feature].joins_crosses]
    return fields, *(rows if spec.data.validation else with_more_validation(*rows))
