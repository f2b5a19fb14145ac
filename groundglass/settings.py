"""Settings, read from `GROUNDGLASS_*` environment variables."""

from pathlib import Path
from typing import Annotated, Any, Literal

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from groundglass.errors import SetupError

Folder = Annotated[Path, AfterValidator(Path.expanduser)]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
Backend = Literal["auto", "torch", "openvino", "openvino-int8"]


class Settings(BaseSettings):
    """Keyword arguments win over the environment. `docs/settings.md` explains each field."""

    model_config = SettingsConfigDict(env_prefix="GROUNDGLASS_", env_ignore_empty=True, frozen=True)

    model: str = "HuggingFaceTB/SmolVLM-500M-Instruct"
    revision: str | None = None
    judge_model: str = "cross-encoder/nli-deberta-v3-xsmall"
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    precision: Precision = "auto"
    backend: Backend = "auto"
    cuda_graphs: bool = True
    tiling: bool = False
    max_tokens: PositiveInt = 512
    require_probes: bool = True
    risk: float = Field(0.1, gt=0, le=0.5)
    risk_confidence: float = Field(0.9, ge=0.5, lt=1)
    audit_rate: float = Field(0.01, ge=0, le=1)
    audit_memory_mb: NonNegativeFloat = 64
    max_queue: PositiveInt = 64
    timeout_seconds: PositiveFloat = 300
    image_cache_mb: NonNegativeInt = 256
    database_url: SecretStr | None = None
    records: Literal["scores", "text", "images"] = "text"
    retention_days: float = Field(30, gt=0, le=36_500)
    spool_mb: NonNegativeFloat = 256
    redis_url: SecretStr | None = None
    result_cache_seconds: NonNegativeInt = 3600
    rate_limit: NonNegativeInt = 0
    api_keys: SecretStr = SecretStr("")
    admin_keys: SecretStr = SecretStr("")
    image_hosts: str = ""
    data_dir: Folder = Field(default_factory=lambda: user_data_path("groundglass"))
    model_store: Folder | None = None
    label_store: str | None = None

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            problems = (f"GROUNDGLASS_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
            raise SetupError("; ".join(problems)) from None

    @property
    def store_dir(self) -> Path:
        return self.model_store or self.data_dir / "models"

    @property
    def labels_location(self) -> str:
        return self.label_store or str(self.data_dir / "labels")

    @property
    def records_dir(self) -> Path:
        return self.data_dir / "records"
