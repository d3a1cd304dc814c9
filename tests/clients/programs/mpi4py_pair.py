"""Two ranks swap a short and a long message, and the first names the libucp that it has mapped."""

import random
import re
from pathlib import Path

from mpi4py import MPI  # type: ignore[import-not-found, unused-ignore]


def main() -> None:
    world = MPI.COMM_WORLD
    peer = 1 - world.rank
    for size in (100, 1 << 20):
        received = bytearray(size)
        sent = random.Random(world.rank).randbytes(size)
        world.Sendrecv(sent, peer, recvbuf=received, source=peer)
        if received != random.Random(peer).randbytes(size):
            world.Abort(1)
    if world.rank == 0:
        print(*set(re.findall(r"/\S*/libucp\.so\S*", Path("/proc/self/maps").read_text())))


main()
