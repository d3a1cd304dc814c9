"""A trainer listens on a port, and sends its weights to the replicas that connect, all at once."""

import asyncio
import multiprocessing

import numpy as np

import ferrywire

REPLICAS, TENSORS, VALUES = 3, 4, 1 << 18


def replica(trainer: tuple[str, int]) -> None:
    peer = ferrywire.Worker().connect(trainer)
    weights = [np.empty(VALUES, np.float32) for _ in range(TENSORS)]
    for request in [peer.recv(tensor, tag) for tag, tensor in enumerate(weights)]:
        request.wait(timeout=30)
    assert all((tensor == tag + 0.5).all() for tag, tensor in enumerate(weights))


async def update(listener: ferrywire.Listener, weights: list[np.ndarray]) -> None:
    peer = await listener.accept()
    await asyncio.gather(*(peer.send(tensor, tag) for tag, tensor in enumerate(weights)))
    await peer.close()


async def main() -> None:
    weights = [np.full(VALUES, tag + 0.5, np.float32) for tag in range(TENSORS)]
    with ferrywire.Worker().listen("127.0.0.1") as listener:
        new_process = multiprocessing.get_context("spawn").Process
        replicas = [new_process(target=replica, args=[listener.address]) for _ in range(REPLICAS)]
        for process in replicas:
            process.start()
        async with asyncio.timeout(30):
            await asyncio.gather(*(update(listener, weights) for _ in replicas))
    for process in replicas:
        process.join()
    print(f"{sum(process.exitcode == 0 for process in replicas)} replicas have the weights")


if __name__ == "__main__":
    asyncio.run(main())
