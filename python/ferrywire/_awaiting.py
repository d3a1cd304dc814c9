"""`await request`: an event loop sleeps on a worker's descriptor while it has requests to end."""

import asyncio
from typing import Any, TypeVar

from ._native import Request

T = TypeVar("T")


class _Watch:
    """The requests of one worker that one loop's tasks await."""

    def __init__(self, loop: asyncio.AbstractEventLoop, first: Request[Any]) -> None:
        self.loop = loop
        self.driver = first._new_driver()
        self.awaited: dict[asyncio.Future[None], Request[Any]] = {}
        for descriptor in self.driver.descriptors:
            loop.add_reader(descriptor, self.turn)
        self.first_turn = loop.call_soon(self.turn)

    def turn(self) -> None:
        self.driver.drive()
        for future, request in self.awaited.items():
            if not future.done() and request._has_ended():
                future.set_result(None)

    def close(self) -> None:
        self.first_turn.cancel()
        for descriptor in self.driver.descriptors:
            self.loop.remove_reader(descriptor)


_watches: dict[tuple[asyncio.AbstractEventLoop, int], _Watch] = {}


async def wait(request: Request[T]) -> T:
    # Its progress also wakes a watch that is asleep, which then looks at this request too.
    if request.done():
        return request.wait()
    loop = asyncio.get_running_loop()
    key = (loop, request._worker_id())
    if key not in _watches:
        _watches[key] = _Watch(loop, request)
    watch, future = _watches[key], loop.create_future()
    watch.awaited[future] = request
    try:
        await future
    except asyncio.CancelledError:
        request.cancel()
        raise
    finally:
        del watch.awaited[future]
        if not watch.awaited:
            _watches.pop(key).close()
    return request.wait()
