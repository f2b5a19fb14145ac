"""Recently seen images, so that a second question about one costs only its text."""

import threading
from collections.abc import Container

from cachetools import LRUCache

from groundglass.engine.engine import Engine
from groundglass.engine.request import View
from groundglass.images import Picture


class ViewCache:
    """Keyed by pixels alone: it belongs to one engine, whose model, precision and preprocessing never change."""

    def __init__(self, engine: Engine, max_bytes: int) -> None:
        self._engine = engine
        self._views: LRUCache[str, View] = LRUCache(max_bytes, getsizeof=lambda view: view.bytes)
        self._lock = threading.Lock()

    def get(self, picture: Picture) -> View:
        digest = picture.digest
        with self._lock:
            known = self._views.get(digest)
        if known:
            return known
        view = self._engine.view(picture.pixels)
        if view.bytes > self._views.maxsize:
            return view
        with self._lock:
            # Another thread may have prepared the same image meanwhile; sharing its view shares the work.
            return self._views.setdefault(digest, view)

    def keep_only(self, digests: Container[str]) -> None:
        with self._lock:
            for digest in [digest for digest in self._views if digest not in digests]:
                del self._views[digest]

    def forget(self, digest: str) -> None:
        with self._lock:
            self._views.pop(digest, None)
