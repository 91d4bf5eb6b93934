"""Moving a table's snapshot between a bucket and its cache.

A snapshot only gains files, as new versions need other parsed columns. Its record lists them, and two records
are merged by their union.
"""

from contextlib import suppress

from widerank_core.records import decode_record, encode_record
from widerank_core.sources.catalog import Catalog, CatalogRecord
from widerank_core.storage.interface import Conflict, Storage, Stored


def fetch_snapshot(storage: Storage, snapshot: Catalog) -> None:
    if storage.is_remote and (stored := storage.read(snapshot.record_file)):
        record = _merged(storage, snapshot, stored)
        for name in [snapshot.items_file.name, *record.checksums]:
            if not (snapshot.folder / name).exists():
                storage.fetch(snapshot.folder / name)
        if not snapshot.record_file.exists() or snapshot.record() != record:
            snapshot.write(record)


def upload_snapshot(storage: Storage, snapshot: Catalog) -> None:
    while storage.is_remote:
        stored = storage.read(snapshot.record_file)
        known = _decoded(storage, snapshot, stored).checksums if stored else {}
        new = [name for name in snapshot.record().checksums if name not in known]
        if not new:
            return
        for name in new if stored else [snapshot.items_file.name, *new]:
            storage.upload(snapshot.folder / name, snapshot.folder / name)
        with suppress(Conflict):
            record = _merged(storage, snapshot, stored) if stored else snapshot.record()
            storage.replace(snapshot.record_file, encode_record(record), stored)
            return


def _decoded(storage: Storage, snapshot: Catalog, stored: Stored) -> CatalogRecord:
    return decode_record(stored.content, CatalogRecord, storage.name_of(snapshot.record_file))


def _merged(storage: Storage, snapshot: Catalog, stored: Stored) -> CatalogRecord:
    record = _decoded(storage, snapshot, stored)
    own = snapshot.record().checksums if snapshot.record_file.exists() else {}
    return record.model_copy(update={"checksums": own | record.checksums})
