"""Two ranks swap messages, and the first names the libucp that it has mapped."""

import random
import re
from pathlib import Path

from mpi4py import MPI  # type: ignore[import-not-found, unused-ignore]
from trips import timed_trips


def main() -> None:
    world = MPI.COMM_WORLD
    peer = 1 - world.rank
    for size in (100, 1 << 20):
        received = bytearray(size)
        sent = random.Random(world.rank).randbytes(size)
        world.Sendrecv(sent, peer, recvbuf=received, source=peer)
        if received != random.Random(peer).randbytes(size):
            world.Abort(1)
    for number in timed_trips("objects", leads=world.rank == 0):
        if world.rank == 1:
            world.send(-world.recv(source=peer), peer)
        elif world.sendrecv(number, peer, source=peer) != -number:
            world.Abort(1)
    if world.rank == 0:
        print(*set(re.findall(r"/\S*/libucp\.so\S*", Path("/proc/self/maps").read_text())))


main()
