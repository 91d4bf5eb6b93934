"""The service's settings. Each is a flag of `widerank serve`, and the variable WIDERANK_<FLAG>."""

import json
import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator
from pydantic_core import PydanticCustomError

from widerank_core.resources import DEFAULT_ITEM_CACHE_MB, usable_cpus

_MOST_THREADS = 4
_WORKER_VARIABLE = "WIDERANK_WORKER_SETTINGS"
STATE_FOLDER = "WIDERANK_WORKER_STATE"  # The variable that names the workers' shared scratch folder.
NEEDS_LOG_DIR = (
    "the model has live features, which are kept by the log: give every replica the same --log-dir"
)


class ServerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    store: str = Field("models", description="The model store: a folder, or a bucket's URL.")
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="0 takes a free one.")
    workers: int | None = Field(None, ge=1, description="Processes. Default: one for every two CPUs.")
    threads: int | None = Field(None, ge=1, description="For a large request. Default: CPUs per worker.")
    redis_url: SecretStr | None = Field(None, description="Hold the vocabularies in this Redis.")
    redis_timeout_ms: float = Field(40, gt=0, description="How long a look-up waits.")
    redis_lease_seconds: float = Field(15, ge=2, description="Until unused tables go.")
    api_key: SecretStr | None = Field(None, description="Demand this bearer key.")
    api_key_file: Path | None = Field(None, description="Read the key here, or generate it.")
    admin_key: SecretStr | None = Field(None, description="The bearer key for changing the tables.")
    no_auth: bool = Field(False, description="Allow any address without a key.")
    allowed_host: tuple[str, ...] = Field(
        (), description="Without a key, admit this Host or Origin. Repeat it, or use commas."
    )
    keep_alive_seconds: int = Field(75, ge=1, description="Until an idle connection is closed.")
    log_dir: str | None = Field(None, description="Log impressions and feedback here.")
    live_log_dir: str | None = Field(None, description="The --log-dir for a model with live features.")
    shuffle_share: float = Field(0, ge=0, le=1, description="The share of rankings to shuffle.")
    item_cache_mb: float = Field(DEFAULT_ITEM_CACHE_MB, ge=0, description="Per worker and version.")
    vocabulary_cache_entries: int = Field(2**20, ge=1, description="Per worker.")
    max_queue_ms: float = Field(200, gt=0, description="Shed load past this wait.")

    @field_validator("api_key", "admin_key")
    @classmethod
    def _trimmed(cls, key: SecretStr | None) -> SecretStr | None:
        if key is not None and not key.get_secret_value().strip():
            raise PydanticCustomError("blank", "should not be blank")
        return key and SecretStr(key.get_secret_value().strip())

    @field_validator("allowed_host")
    @classmethod
    def _split_at_commas(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        if any("*" in text for text in texts):
            raise PydanticCustomError("wildcard", "takes whole names, and no wildcard")
        return tuple(",".join(texts).replace(",", " ").split())

    @property
    def key(self) -> bytes | None:
        return self.api_key.get_secret_value().encode() if self.api_key else None

    @property
    def any_log_dir(self) -> str | None:
        return self.log_dir or self.live_log_dir

    @property
    def worker_count(self) -> int:
        """By default two CPUs to a worker, so that a large request has a second one to use."""
        return self.workers or max(1, usable_cpus() // (self.threads or 2))

    @property
    def thread_count(self) -> int:
        return self.threads or min(_MOST_THREADS, max(1, usable_cpus() // self.worker_count))

    def for_workers(self) -> dict[str, str]:
        """The environment from which `of_worker` reads these settings back."""
        values = {name: v.get_secret_value() if isinstance(v, SecretStr) else v for name, v in self}
        return {_WORKER_VARIABLE: json.dumps(values, default=str)}

    @classmethod
    def of_worker(cls) -> Self:
        return cls.model_validate_json(os.environ[_WORKER_VARIABLE])
