"""Calls on daemon threads.

Unlike an executor's threads, these never hold up the process's exit while a server hangs.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def start(call: Callable[..., R], *args: object) -> Future[R]:
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(call(*args))
        except Exception as error:  # noqa: BLE001 - handed to whoever asks for the result
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def overlap(
    call: Callable[[T], R], items: Iterable[T], width: int
) -> Iterator[tuple[T, Future[R]]]:
    """Yield each item with its call, in order, keeping up to ``width`` calls under way."""
    under_way: deque[tuple[T, Future[R]]] = deque()
    for item in items:
        under_way.append((item, start(call, item)))
        if len(under_way) == width:
            yield under_way.popleft()
    yield from under_way
