"""`widerank.train`."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from widerank.outcome import Outcome, Promotion
from widerank_core.errors import WiderankError
from widerank_core.spec.loading import load_spec, spec_from_mapping
from widerank_core.spec.overrides import with_training_files
from widerank_core.store.store import Store


def train(
    spec: str | Path | Mapping[str, Any],
    store: str | Path = "models",
    *,
    data: str | Path | Sequence[str | Path] = (),
    overrides: Sequence[str] = (),
    warm_start: bool = False,
    resume: bool = False,
    promote: bool = True,
) -> Outcome:
    """Train, export, check and publish a version, and make it live if it passes the gate.

    `spec` is a spec's path, or its content as a dict. `data` replaces its `data.train`, and `overrides` are
    texts such as "model.kind=wide". A mistake in the spec or the data raises WiderankError.
    """
    loaded = (
        spec_from_mapping(spec, overrides) if isinstance(spec, Mapping) else load_spec(Path(spec), overrides)
    )
    if paths := [data] if isinstance(data, str | Path) else data:
        loaded = with_training_files(loaded, paths)
    require_train_extra()
    from widerank import pipeline

    live = Store(store).state().live if warm_start else None
    if warm_start and live is None:
        raise WiderankError(f"--warm-start continues from the live version, and {store} has none")
    return pipeline.train(
        loaded, Store(store), live, resume, Promotion.IF_IT_PASSES if promote else Promotion.NEVER
    )


def require_train_extra() -> None:
    if not all(map(find_spec, ("tensorflow", "onnx", "matplotlib"))):
        raise WiderankError(
            "training needs TensorFlow, which comes with the `train` extra. Install Widerank again as "
            'widerank[train]; in a checkout, run: pip install ".[train]"'
        )
