"""JSON logs on standard output, with the id of the request that each line belongs to."""

import logging
import sys
import traceback
from contextvars import ContextVar
from typing import Any

from pythonjsonlogger.json import JsonFormatter

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class _Formatter(JsonFormatter):
    def add_fields(self, fields: dict[str, Any], record: logging.LogRecord, extra: dict[str, Any]) -> None:
        super().add_fields(fields, record, extra)
        fields.pop("color_message", None)
        if identifier := request_id.get():
            fields["request_id"] = identifier

    def formatException(self, exception: Any) -> str:
        """Where it happened and its type. Its message may quote a question."""
        kind, _, frames = exception
        return "".join(traceback.format_tb(frames)) + str(kind.__name__)


def log_as_json() -> None:
    handler = logging.StreamHandler(sys.stdout)
    names = {"levelname": "level", "name": "logger"}
    handler.setFormatter(_Formatter("{levelname}{name}{message}", style="{", rename_fields=names, timestamp="time"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name in ("groundglass", "service", "uvicorn.error"):
        logging.getLogger(name).setLevel(logging.INFO)
