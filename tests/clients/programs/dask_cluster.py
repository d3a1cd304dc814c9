"""A Dask cluster over UCXX at its defaults passes arrays from one worker to another and back."""

import random

from distributed import Client, LocalCluster  # type: ignore[import-not-found, unused-ignore]
from trips import timed_trips

SIZES = [1, 1000, 100_000, 5_000_000]


def reverse(data: bytes) -> bytes:
    return data[::-1]


def relay(client: Client, workers: list[str], data: bytes) -> None:
    there = client.scatter(data, workers=workers[:1], hash=False)
    answer = client.submit(reverse, there, workers=workers[1:], pure=False)
    assert answer.result(timeout=60) == reverse(data), len(data)


def main() -> None:
    shape = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        LocalCluster(protocol="ucx", host="127.0.0.1", **shape) as cluster,
        Client(cluster) as client,
    ):
        workers = list(client.nthreads())
        assert [worker.split(":")[0] for worker in workers] == ["ucx", "ucx"], workers
        for size in SIZES:
            relay(client, workers, random.Random(size).randbytes(size))
        for number in timed_trips("through the scheduler to a worker"):
            data = random.Random(number).randbytes(100)
            assert client.run(reverse, data, workers=workers[:1]) == {workers[0]: reverse(data)}
    print("the workers agree")


if __name__ == "__main__":
    main()
