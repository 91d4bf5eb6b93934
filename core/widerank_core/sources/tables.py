"""The tables of items and users as one version reads them: each one's snapshot, with its changes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from widerank_core.column import Column, Table
from widerank_core.features.feature import Feature
from widerank_core.sources.catalog import (
    Catalog,
    TableKind,
    catalog_features,
    profile_features,
    raw_items_stem,
    user_stems,
)
from widerank_core.sources.changes import ChangedRows
from widerank_core.sources.resolver import Sources, merged
from widerank_core.spec.schema import Spec

_CHANGES = "changes.jsonl"


@dataclass(frozen=True)
class TableFiles:
    items: Catalog | None = None
    users: Catalog | None = None
    sent: Path | None = None  # The folder of the changes that came over HTTP.

    def stored_changes(self, kind: TableKind) -> Path | None:
        return snapshot.folder / _CHANGES if (snapshot := getattr(self, kind)) else None

    def sent_changes(self, kind: TableKind) -> Path | None:
        snapshot = getattr(self, kind)
        return self.sent and self.sent / f"{kind}-{snapshot.folder.name if snapshot else 'none'}.jsonl"


class Tables:
    def __init__(self, spec: Spec, files: TableFiles) -> None:
        self._spec = spec
        self.files = files
        self.items: Table = {}
        self._users = None
        if files.items and spec.item_id:
            files.items.hold(self)
            self.items = files.items.columns(spec)
        if files.users and spec.user_id:
            files.users.hold(self)
            self._users = [files.users.column(stem, spec.user_id) for stem in user_stems(spec)]
        self.changed_items = self._changes("items", spec.item_id, catalog_features(spec))
        self.changed_users = self._changes("users", spec.user_id, profile_features(spec))

    def _changes(self, kind: TableKind, id_feature: str | None, features: dict[str, Feature]) -> ChangedRows:
        paths = filter(None, [self.files.stored_changes(kind), self.files.sent_changes(kind)])
        return ChangedRows(id_feature or "", features, list(paths) if id_feature else [])

    def refresh(self) -> None:
        self.changed_items.refresh()
        self.changed_users.refresh()

    @property
    def has_profiles(self) -> bool:
        return bool(self._users or self.changed_users.rows)

    def profile(self, user: np.uint64) -> dict[str, Any]:
        return _row(self._users, self.changed_users, user)

    def item(self, key: np.uint64) -> dict[str, Any]:
        return _row(self._raw_items, self.changed_items, key)

    @cached_property
    def _raw_items(self) -> list[Column] | None:
        """A catalog that release 0.1 wrote has them from the next promotion on."""
        catalog = self.files.items
        stem = raw_items_stem(self._spec)
        item_id = str(self._spec.item_id)
        return [self.items[item_id], catalog.column(stem, item_id)] if catalog and catalog.has(stem) else None

    @property
    def profile_columns(self) -> list[str]:
        """The features that the table of users has."""
        return list(msgspec.json.decode(self._users[1].slice(0, 1).values.data)) if self._users else []


def _row(snapshot: list[Column] | None, changes: ChangedRows, key: np.uint64) -> dict[str, Any]:
    """`snapshot` has the sorted keys, and their rows as JSON."""
    stored = None
    if snapshot:
        keys, rows = snapshot
        row = int(keys.values.searchsorted(key))
        if row < len(keys) and keys.values[row] == key:
            stored = msgspec.json.decode(rows.slice(row, row + 1).values.data)
    changed = changes.rows.get(int(key))
    return merged(Sources(changed=changed and msgspec.json.decode(changed.features), table=stored))
