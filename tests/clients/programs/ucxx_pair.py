"""A UCXX server, and a client that it starts, exchange tags, active messages and streams."""

import asyncio
import statistics
import sys
import time

import numpy as np
import ucxx
from trips import TRIPS, timed_trips
from ucxx._lib.arr import Array
from ucxx._lib_async import Endpoint

SIZES = [1, 1000, 100_000, 5_000_000]


async def receive_tag(endpoint, size):
    data = np.zeros(size, np.uint8)
    await endpoint.recv(data)
    return data


async def receive_active(endpoint, _size):
    return np.frombuffer(await endpoint.am_recv(), np.uint8)


# Only UCXX's lower layer has streams.
async def send_stream(endpoint, data):
    await endpoint._ep.stream_send(Array(data)).wait()


async def receive_stream(endpoint, size):
    data = np.zeros(size, np.uint8)
    await endpoint._ep.stream_recv(Array(data)).wait()
    return data


FAMILIES = [
    (Endpoint.send, receive_tag),
    (Endpoint.am_send, receive_active),
    (send_stream, receive_stream),
]


async def server():
    served = asyncio.get_running_loop().create_future()

    async def answer(endpoint):
        for send, receive in FAMILIES:
            for size in SIZES:
                await send(endpoint, ~await receive(endpoint, size))
        for _ in range(TRIPS + 1):
            await endpoint.send(~await receive_tag(endpoint, 1))
        await receive_tag(endpoint, 1)
        await endpoint.close()
        served.set_result(None)

    listener = ucxx.create_listener(answer)
    child = await asyncio.create_subprocess_exec(sys.executable, __file__, str(listener.port))
    assert await child.wait() == 0
    await served
    listener.close()
    print("tags, active messages and streams agree")


async def echo(endpoint):
    """Also says for how long the other threads ran in the median trip."""
    spent = []
    for number in timed_trips("tags"):
        data = np.array([number], np.uint8)
        before = time.process_time() - time.thread_time()
        await endpoint.send(data)
        assert await receive_tag(endpoint, 1) == ~data
        spent.append(time.process_time() - time.thread_time() - before)
    print(f"other threads: {abs(statistics.median(spent)):.6f} s", flush=True)


async def client(port):
    endpoint = await ucxx.create_endpoint("127.0.0.1", port)
    random = np.random.default_rng(1)
    for send, receive in FAMILIES:
        for size in SIZES:
            data = random.integers(256, size=size, dtype=np.uint8)
            await send(endpoint, data)
            assert np.array_equal(await receive(endpoint, size), ~data), (send, size)
    await echo(endpoint)
    await endpoint.send(b"!")
    await endpoint.close()


asyncio.run(client(int(sys.argv[1])) if sys.argv[1:] else server())
ucxx.stop_notifier_thread()
