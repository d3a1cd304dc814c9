"""Two processes swap their addresses through a pipe, and one sends the other an array."""

import multiprocessing
from multiprocessing.connection import Connection

import numpy as np

import ferrywire


def sender(pipe: Connection) -> None:
    worker = ferrywire.Worker()
    peer = worker.connect(pipe.recv())
    peer.send(np.arange(5.0), tag=1).wait(timeout=5)


def main() -> None:
    pipe, far = multiprocessing.Pipe()
    child = multiprocessing.get_context("spawn").Process(target=sender, args=[far])
    child.start()

    worker = ferrywire.Worker()
    pipe.send(worker.address)
    array = np.zeros(5)  # or a tensor of PyTorch's or CuPy's, on the host or on a GPU
    worker.recv(array, tag=1).wait(timeout=30)
    print("received", *array)
    child.join()


if __name__ == "__main__":
    main()
