"""POST and DELETE on /items and /users."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, TypedDict

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from widerank_core.budget import within_parsing_budget
from widerank_core.errors import BadRequest, BadValue, WiderankError, shown, suggestion
from widerank_core.events.records import ItemId, new_request_id
from widerank_core.features.feature import each
from widerank_core.features.kinds.category import category
from widerank_core.limits import MAX_CHANGED_ROWS, MAX_CHANGES
from widerank_core.ranking.messages import decode
from widerank_core.ranking.scorer import Scorer
from widerank_core.sources.catalog import ID_KEYS, TableKind, table_features
from widerank_core.sources.changes import Change, append_changes
from widerank_core.sources.resolver import by_name
from widerank_core.store.store import model_folder
from widerank_service.http.bodies import Bodies
from widerank_service.http.errors import HANDLED, Refusal, json_response, storing
from widerank_service.http.score import deployed, refused
from widerank_service.live.served import DELETED_USERS
from widerank_service.runtime.worker import Worker


class Row(msgspec.Struct, forbid_unknown_fields=True):
    """An item or a user. Only the features that are given change."""

    id: ItemId
    features: dict[str, Any]


class ChangeResponse(TypedDict):
    changed: int


ChangeRequest = Row | Annotated[list[Row], msgspec.Meta(max_length=MAX_CHANGES)]
_DECODER: msgspec.json.Decoder[Row | list[Row]] = msgspec.json.Decoder(ChangeRequest)


class TableRoute:
    def __init__(self, worker: Worker, bodies: Bodies, kind: TableKind) -> None:
        self._worker, self._bodies, self._kind = worker, bodies, kind
        self._turn = asyncio.Lock()  # A body is only read when its turn has come.

    async def respond(self, request: Request) -> Response:
        try:
            if not self._worker.settings.any_log_dir:
                raise Refusal(
                    400, "tables_off", "changes are kept in the log folder: start the service with --log-dir"
                )
            async with self._turn:
                body = await self._bodies.read(request.scope, request.receive)
                count = await asyncio.to_thread(self._change, body, request.path_params.get("id"))
        except HANDLED as error:
            return refused(self._worker, f"/{self._kind}", new_request_id(time.time()), error)
        self._worker.metrics.count_request(f"/{self._kind}", 200)
        return json_response(ChangeResponse(changed=count))

    def _change(self, body: bytes, deleted: str | None) -> int:
        worker, scorers = self._worker, deployed(self._worker).scorers
        try:
            table_features(scorers[0].spec, self._kind)
        except WiderankError as error:
            raise Refusal(400, "tables_off", str(error)) from None
        if deleted is None:
            changes = within_parsing_budget(partial(self._parsed, body, scorers))
        else:
            changes = [Change(_ids([deleted], "id")[0], None)]
        with storing("change"):
            file, logs = worker.watcher.table_files().sent_changes(self._kind), worker.watcher.logs
            assert file and logs
            append_changes(logs, file, changes)
            if deleted is not None and self._kind == "users":
                append_changes(logs, model_folder(logs.local, scorers[0].spec.name) / DELETED_USERS, changes)
                worker.make_count()
        worker.watcher.refresh_tables()
        return len(changes)

    def _parsed(self, body: bytes, scorers: Sequence[Scorer]) -> list[Change]:
        """Each value must suit every version that serves."""
        sent = decode(body, _DECODER, Row.__struct_fields__, scorers[0].loaded.separators)
        rows, place = (sent, "[{}].") if isinstance(sent, list) else ([sent], "")
        ids, tables = _ids([row.id for row in rows], f"{place}id"), scorers[0].tables
        readers = [
            table_features(s.spec, self._kind) for s in scorers if getattr(s.spec, ID_KEYS[self._kind])
        ]
        known = {name for id_feature, features in readers for name in features if name != id_feature}

        def is_known(name: str, row: int) -> bool:
            if name not in known:
                reason = f"{shown(name)} is no feature of {self._kind}.{suggestion(name, known)}"
                raise BadRequest(f"{place.format(row)}features.{name[:100]}", reason, "unknown_feature")
            return True

        for name, (values, senders) in by_name([row.features for row in rows], is_known).items():
            try:
                for feature in (features[name] for _, features in readers if name in features):
                    feature.parse(values)
            except BadValue as error:
                row = error.index if senders is None else senders[error.index]
                raise BadRequest(f"{place.format(row)}features.{name}", str(error)) from None
        if not (tables.changed_items if self._kind == "items" else tables.changed_users).has_room_for(ids):
            reason = (
                f"over {MAX_CHANGED_ROWS:,} rows have changed; replace the table with `widerank {self._kind}`"
            )
            raise BadRequest(None, reason, "limit")
        return [Change(item, row.features) for item, row in zip(ids, rows, strict=True)]


def _ids(sent: Sequence[ItemId], field: str) -> list[str]:
    try:
        if "" in (ids := each(category, sent)):
            raise BadValue("the id is missing", ids.index(""))
        return ids
    except BadValue as error:
        raise BadRequest(field.format(error.index), str(error)) from None
