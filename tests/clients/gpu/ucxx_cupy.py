"""A UCXX server, and a client that it starts, exchange CuPy arrays and check every value."""

import asyncio
import sys

import cupy
import ucxx

COUNTS = [1, 72, 4099, 1 << 20, (12 << 20) + 3]


async def receive(endpoint, count):
    array = cupy.zeros(count, cupy.int32)
    cupy.cuda.runtime.deviceSynchronize()
    await endpoint.recv(array)
    return array


async def send(endpoint, array):
    cupy.cuda.runtime.deviceSynchronize()
    await endpoint.send(array)


async def server():
    served = asyncio.get_running_loop().create_future()

    async def negate(endpoint):
        for count in COUNTS:
            await send(endpoint, -await receive(endpoint, count))
        await receive(endpoint, 1)
        await endpoint.close()
        served.set_result(None)

    listener = ucxx.create_listener(negate)
    child = await asyncio.create_subprocess_exec(sys.executable, __file__, str(listener.port))
    assert await child.wait() == 0
    await served
    listener.close()
    print("values agree")


async def client(port):
    endpoint = await ucxx.create_endpoint("127.0.0.1", port)
    for count in COUNTS:
        array = cupy.arange(count, dtype=cupy.int32) * 3 + 1
        await send(endpoint, array)
        assert cupy.array_equal(await receive(endpoint, count), -array), f"{count} values differ"
    await send(endpoint, array[:1])
    await endpoint.close()


asyncio.run(client(int(sys.argv[1])) if sys.argv[1:] else server())
ucxx.stop_notifier_thread()
