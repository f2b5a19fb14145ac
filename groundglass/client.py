"""A typed client for the service. It imports no PyTorch."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote
from uuid import UUID

import httpx

from groundglass.errors import ServiceError
from groundglass.prediction import Prediction, Verify
from groundglass.prompts import Style
from groundglass.records.record import Record


class Client:
    """Safe to share between threads. It does not retry: a request that timed out may have been answered and stored."""

    def __init__(self, url: str = "http://127.0.0.1:8000", api_key: str | None = None, timeout: float = 330) -> None:
        headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout)

    def predict(
        self,
        image: bytes | str | os.PathLike[str],
        question: str,
        *,
        options: Sequence[str] = (),
        style: Style = "short",
        max_tokens: int | None = None,
        verify: Verify = "none",
    ) -> Prediction:
        """`image` is a file's bytes or a local path."""
        file = image if isinstance(image, bytes) else Path(image).read_bytes()
        fields = {"question": question, "options": options, "style": style, "max_tokens": max_tokens, "verify": verify}
        return Prediction.model_validate(self._call("POST", "predict", data=fields, files={"image": ("image", file)}))

    def record(self, id: str | UUID) -> Record:
        return Record.model_validate(self._call("GET", _path(id)))

    def records(self, **filters: str | bool) -> Iterator[Record]:
        """All that match the filters of `GET /predictions`, newest first."""
        while True:
            page = self._call("GET", "predictions", params=filters)
            yield from map(Record.model_validate, page["items"])
            if not page["next"]:
                return
            filters["before"] = page["next"]

    def feedback(self, id: str | UUID, correct: bool, note: str = "") -> Record:
        return Record.model_validate(
            self._call("PUT", f"{_path(id)}/feedback", json={"correct": correct, "note": note})
        )

    def delete(self, id: str | UUID) -> None:
        self._call("DELETE", _path(id))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: str, path: str, **request: Any) -> Any:
        try:
            response = self._http.request(method, path, **request)
        except httpx.TransportError as error:
            raise ServiceError(f"No reply from {self._http.base_url.host}: {error}") from error
        body = (
            response.json() if response.headers.get("content-type") == "application/json" and response.content else {}
        )
        if response.is_success:
            return body
        wait = response.headers.get("retry-after", "")
        message = body.get("detail") or response.reason_phrase
        raise ServiceError(message, response.status_code, float(wait) if wait.isdecimal() else None)


def _path(id: str | UUID) -> str:
    return f"predictions/{quote(str(id), safe='')}"
