"""Work on a thread that ends with it and never delays the program's exit."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def in_daemon_thread[T](work: Callable[[], T], into: Future[T] | None = None) -> Future[T]:
    future = into or Future()
    # So that one waiter who gives up cannot cancel it for the others.
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
