"""The store's versions, as `widerank versions` and `GET /status` give them."""

from typing import Any

from widerank_core.errors import WiderankError
from widerank_core.store.store import Store


def describe_versions(store: Store, most: int | None = None) -> list[dict[str, Any]]:
    """With `most`, only so many of the newest, and those that have a role.

    Metrics compare only between versions whose `test_rows_of` is the same.
    """
    state = store.state()
    versions = store.versions()
    described = []
    first_with_rows: dict[object, int] = {}
    roles = {
        "live": state.history[-1:],
        "on trial": state.serving[1:],
        "rollback target": state.history[-2:-1],
    }
    for version in versions:
        status = ", ".join(role for role, holders in roles.items() if version in holders)
        if most and not status and version not in versions[-most:]:
            continue
        entry: dict[str, Any] = {"version": version, "live": version == state.live, "status": status}
        try:
            manifest = store.manifest(version)
            entry |= {"created": manifest.created, "training_rows": manifest.training_rows}
            entry["metrics"] = manifest.metrics
            rows = manifest.test_rows or manifest.data.run or version
            entry["test_rows_of"] = first_with_rows.setdefault(rows, version)
            entry["verdict"] = manifest.verdict and manifest.verdict.model_dump(
                include={"against", "refusals"}
            )
        except WiderankError as error:
            entry["problem"] = str(error)
        described.append(entry)
    return described
