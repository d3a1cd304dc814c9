"""Two NIXL agents each read and write the other's memory in scattered pieces, and notify it."""

import multiprocessing
import time

import numpy as np
from nixl_cu12._api import nixl_agent
from trips import timed_trips

PIECES, PIECE = 2048, 4096


def pattern(seed):
    return np.random.default_rng(seed).integers(256, size=(PIECES, PIECE), dtype=np.uint8)


def pieces(agent, address, order):
    return agent.get_xfer_descs([(address + i * PIECE, PIECE, 0) for i in order], "DRAM")


def await_note(agent):
    while not (notes := agent.get_new_notifs()):
        time.sleep(0.001)
    [[note]] = notes.values()
    return note


def act(me, pipe):
    agent = nixl_agent(f"agent{me}")
    own, read, written = pattern(me), pattern(2), pattern(3)
    regions = [(array.ctypes.data, array.nbytes, 0, "") for array in (own, read, written)]
    registered = agent.register_memory(regions, "DRAM")
    pipe.send((agent.get_agent_metadata(), own.ctypes.data, written.ctypes.data))
    metadata, peer_own, peer_written = pipe.recv()
    peer = agent.add_remote_agent(metadata)

    for operation, local, remote, landed in [
        ("READ", read, peer_own, read),
        ("WRITE", own, peer_written, written),
    ]:
        forwards = pieces(agent, local.ctypes.data, range(PIECES))
        backwards = pieces(agent, remote, reversed(range(PIECES)))
        transfer = agent.initialize_xfer(operation, forwards, backwards, peer, operation.encode())
        state, notes = agent.transfer(transfer), []
        while state == "PROC" or not notes:
            time.sleep(0.001)
            state = agent.check_xfer_state(transfer)
            notes += [note for sent in agent.get_new_notifs().values() for note in sent]
        assert (state, notes) == ("DONE", [operation.encode()])
        assert np.array_equal(landed[::-1], pattern(1 - me)), operation
        agent.release_xfer_handle(transfer)
        pipe.send("done")
        pipe.recv()

    for number in timed_trips("notifications", leads=me == 0):
        note = str(number).encode()
        if me == 0:
            agent.send_notif(peer, note)
        assert await_note(agent) == note
        if me == 1:
            agent.send_notif(peer, note)
    pipe.send("done")
    pipe.recv()

    agent.remove_remote_agent(f"agent{1 - me}")
    agent.deregister_memory(registered)


if __name__ == "__main__":
    processes = multiprocessing.get_context("spawn")
    here, there = processes.Pipe()
    other = processes.Process(target=act, args=(1, there), daemon=True)
    other.start()
    there.close()
    act(0, here)
    other.join()
    assert other.exitcode == 0
    print("reads, writes and notifications agree")
