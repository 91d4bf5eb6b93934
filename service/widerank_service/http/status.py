"""GET /model and GET /status. They change nothing."""

from typing import Any, TypedDict

from widerank_core.errors import WiderankError
from widerank_core.sections import SIDES
from widerank_core.store.listing import describe_versions
from widerank_service.http.score import deployed
from widerank_service.runtime.worker import Worker

_MOST_VERSIONS = 20


class ModelInfo(TypedDict):
    """The live version. `features` has each side's features as the spec gives them."""

    name: str
    version: int
    created: str
    kind: str
    precision: str
    item_id: str | None
    features: dict[str, dict[str, dict[str, Any]]]
    crosses: list[list[str]]
    metrics: dict[str, bool | float | None]
    catalog_items: int | None
    profile_features: list[str]
    takes_feedback: bool
    experiment: dict[str, Any] | None
    example_request: dict[str, Any]


class Drift(TypedDict):
    """A feature's shares of missing and unknown values since the service started, and on held-out rows."""

    feature: str
    values: int
    missing: float | None
    unknown: float | None
    training_missing: float
    training_unknown: float


class Status(TypedDict):
    """`problem` says why the store is not followed. `versions` are the newest, and those with a role."""

    serving: int | None
    problem: str | None
    versions: list[dict[str, Any]]
    experiment: dict[str, Any] | None
    drift: list[Drift]


def status(worker: Worker) -> Status:
    deployment, problem, drift = worker.watcher.deployment, worker.watcher.problem, []
    try:
        versions = describe_versions(worker.watcher.store, _MOST_VERSIONS)
    except (WiderankError, OSError) as error:
        versions, problem = [], str(error)
    worker.flush_metrics()
    counts = worker.metrics.feature_values()
    for name, rates in deployment.live.loaded.manifest.rates.items() if deployment else ():
        total = sum((states := counts.get(name, {})).values())
        missing, unknown = (
            states.get(state, 0) / total if total else None for state in ("missing", "unknown")
        )
        drift.append(
            Drift(
                feature=name,
                values=int(total),
                missing=missing,
                unknown=unknown,
                training_missing=rates.missing,
                training_unknown=rates.unknown,
            )
        )
    return Status(
        serving=deployment.live.version if deployment else None,
        problem=problem,
        versions=versions,
        experiment=deployment.experiment.model_dump() if deployment and deployment.experiment else None,
        drift=drift,
    )


def model_info(worker: Worker) -> ModelInfo:
    deployment = deployed(worker)
    scorer = deployment.live
    manifest, spec = scorer.loaded.manifest, scorer.spec
    return ModelInfo(
        name=spec.name,
        version=scorer.version,
        created=manifest.created,
        kind=spec.model.kind,
        precision=spec.export.precision,
        item_id=spec.item_id,
        features={
            side: {name: feature.spec_keys() for name, feature in getattr(spec, side).items()}
            for side in SIDES
        },
        crosses=[list(cross.features) for cross in manifest.layout.crosses],
        metrics=manifest.metrics,
        catalog_items=scorer.catalog_items or None,
        profile_features=scorer.tables.profile_columns,
        takes_feedback=bool(worker.events),
        experiment=deployment.experiment.model_dump() if deployment.experiment else None,
        example_request=manifest.example,
    )
