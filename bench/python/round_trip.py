"""A round trip of a short NumPy array between two ranks, with `ferrywire` and with mpi4py.

    mpirun -n 2 python3 round_trip.py

The two take turns in batches, and each figure is the median batch.
"""

import statistics
import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI  # type: ignore[import-not-found, unused-ignore]

import ferrywire

BATCHES, TRIPS = 15, 2000


def measure(size: int, worker: ferrywire.Worker, peer: ferrywire.Peer) -> list[float]:
    world, other = MPI.COMM_WORLD, 1 - MPI.COMM_WORLD.rank
    out, into = np.zeros(size, np.uint8), np.zeros(size, np.uint8)

    def by_ferrywire(leads: bool) -> None:
        for _ in range(TRIPS):
            if leads:
                peer.send(out, 1).wait()
            worker.recv(into, 1).wait()
            if not leads:
                peer.send(into, 1).wait()

    def by_mpi4py(leads: bool) -> None:
        for _ in range(TRIPS):
            if leads:
                world.Send(out, other, 1)
            world.Recv(into, other, 1)
            if not leads:
                world.Send(into, other, 1)

    times: dict[Callable[[bool], None], list[float]] = {by_ferrywire: [], by_mpi4py: []}
    for batch in range(BATCHES):
        for trips, seconds in times.items():
            out[:], into[:] = batch + 1, 0
            world.Barrier()
            began = time.perf_counter()
            trips(world.rank == 0)
            seconds.append((time.perf_counter() - began) / TRIPS)
            if not np.array_equal(out, into):
                raise RuntimeError(f"{trips.__name__} delivered wrong bytes")
    return [statistics.median(seconds) * 1e6 for seconds in times.values()]


def main() -> None:
    world, worker = MPI.COMM_WORLD, ferrywire.Worker()
    peer = worker.connect(world.allgather(worker.address)[1 - world.rank])
    for size in (8, 1024):
        ours, theirs = measure(size, worker, peer)
        if world.rank == 0:
            print(f"{size} B: {ours:.2f} us, mpi4py {theirs:.2f} us, speed-up {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
