"""The service's settings. Each is a flag of `widerank serve`, and the variable WIDERANK_<FLAG>."""

from pathlib import Path

from pydantic import Field, SecretStr, field_validator
from pydantic_core import PydanticCustomError
from pydantic_settings import BaseSettings, SettingsConfigDict

from widerank_core.resources import usable_cpus

DEFAULT_ITEM_CACHE_MB = 256

_MOST_THREADS = 4


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WIDERANK_", env_ignore_empty=True, frozen=True)

    store: Path = Path("models")
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: int | None = Field(None, ge=1)
    threads: int | None = Field(None, ge=1)
    redis_url: SecretStr | None = None
    redis_timeout_ms: float = Field(40, gt=0)
    redis_lease_seconds: float = Field(15, ge=2)
    api_key: SecretStr | None = None
    api_key_file: Path | None = None
    no_auth: bool = False
    log_dir: Path | None = None
    shuffle_share: float = Field(0, ge=0, le=1)
    item_cache_mb: float = Field(DEFAULT_ITEM_CACHE_MB, ge=0)
    vocabulary_cache_entries: int = Field(2**20, ge=1)
    max_queue_ms: float = Field(200, gt=0)

    @field_validator("api_key")
    @classmethod
    def _trimmed(cls, key: SecretStr | None) -> SecretStr | None:
        if key is not None and not key.get_secret_value().strip():
            raise PydanticCustomError("blank", "should not be blank")
        return key and SecretStr(key.get_secret_value().strip())

    @property
    def worker_count(self) -> int:
        """By default two CPUs to a worker, so that a large request has a second one to use."""
        return self.workers or max(1, usable_cpus() // (self.threads or 2))

    @property
    def thread_count(self) -> int:
        return self.threads or min(_MOST_THREADS, max(1, usable_cpus() // self.worker_count))

    def as_environment(self) -> dict[str, str]:
        """How the workers get these settings."""
        values = {name: v.get_secret_value() if isinstance(v, SecretStr) else v for name, v in self}
        return {
            f"WIDERANK_{name.upper()}": "" if value is None else str(value) for name, value in values.items()
        }
