"""A worker in this process, and one in another that runs what it is given."""

import faulthandler
import multiprocessing
import unittest
from types import SimpleNamespace

import numpy as np

import ferrywire

PATIENCE = 30


def pattern(size, seed=0):
    return np.random.default_rng(seed).integers(1, 256, size, np.uint8)


def paths(peer):
    return {row.path for row in peer.traffic() if row.messages}


def _serve(pipe):
    worker = ferrywire.Worker()
    side = SimpleNamespace(worker=worker, peer=worker.connect(pipe.recv()))
    pipe.send(worker.address)
    while job := pipe.recv():
        try:
            pipe.send(job[0](side, *job[1:]))
        except Exception as error:
            pipe.send(error)


class Other:
    """Between two jobs it is blocked in Python, and makes no call of Ferrywire's."""

    def __init__(self, worker):
        self.pipe, far = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("spawn").Process(target=_serve, args=[far])
        self.process.start()
        far.close()
        self.pipe.send(worker.address)
        self.peer = worker.connect(self.result())

    def start(self, function, *arguments):
        """Has `function(side, *arguments)` called there. What it sets on `side` stays."""
        self.pipe.send((function, *arguments))

    def result(self):
        if not self.pipe.poll(PATIENCE):
            raise AssertionError("the other process has not answered")
        if isinstance(result := self.pipe.recv(), Exception):
            raise result
        return result

    def call(self, function, *arguments):
        self.start(function, *arguments)
        return self.result()

    def kill(self):
        self.process.kill()
        self.process.join()
        self.pipe.close()


class Case(unittest.TestCase):
    """Its tests share the two workers, and leave no message behind."""

    @classmethod
    def setUpClass(cls):
        cls.worker = ferrywire.Worker()
        cls.other = Other(cls.worker)
        cls.addClassCleanup(cls.other.kill)
        cls.peer, cls.itself = cls.other.peer, cls.worker.connect(cls.worker.address)

    def setUp(self):
        faulthandler.dump_traceback_later(2 * PATIENCE, exit=True)
        self.addCleanup(faulthandler.cancel_dump_traceback_later)

    def another(self):
        other = Other(self.worker)
        self.addCleanup(other.kill)
        return other

    def assert_same(self, actual, wanted):
        self.assertTrue(np.array_equal(actual, wanted), f"{actual} is not {wanted}")


def send(side, size, tag):
    side.peer.send(pattern(size), tag).wait()


def receive(side, size, tag):
    array = np.zeros(size, np.uint8)
    side.worker.recv(array, tag).wait()
    return array


def echo(side, size, tag, times=1):
    for _ in range(times):
        side.peer.send(receive(side, size, tag), tag).wait()
