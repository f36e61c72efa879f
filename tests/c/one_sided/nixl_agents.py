"""Two NIXL agents in two processes. One writes and reads scattered blocks of the other, which is idle.

Usage: nixl_agents.py [cuda]. With `cuda` the memory is PyTorch tensors on the GPU, and otherwise NumPy arrays.
"""

import importlib
import multiprocessing
import sys
from multiprocessing.connection import Connection
from typing import Any

BLOCK, BLOCKS = 32 << 10, 64
IS_ON_GPU = sys.argv[1:] == ["cuda"]
MEMORY = "VRAM" if IS_ON_GPU else "DRAM"


class Side:
    """An agent with no progress thread, and its registered memory: a row for each block."""

    def __init__(self, name: str, seed: int) -> None:
        nixl = importlib.import_module("nixl_cu13._api")
        self.rows = rows(seed)
        self.address: int = self.rows.data_ptr() if IS_ON_GPU else self.rows.ctypes.data
        self.agent = nixl.nixl_agent(
            name, nixl.nixl_agent_config(False, False, backends=["UCX"])
        )
        self.registered = self.agent.register_memory(
            [(self.address, BLOCK * BLOCKS, 0, "")], MEMORY
        )

    def transfer(self, operation: str, peer: str, theirs: int, notice: bytes) -> None:
        """Moves each of our first rows from or to the peer's row twice as far in."""
        half = range(BLOCKS // 2)
        local = self.agent.get_xfer_descs(
            [(self.address + i * BLOCK, BLOCK, 0) for i in half], MEMORY
        )
        remote = self.agent.get_xfer_descs(
            [(theirs + 2 * i * BLOCK, BLOCK, 0) for i in half], MEMORY
        )
        handle = self.agent.initialize_xfer(operation, local, remote, peer, notice)
        self.agent.estimate_xfer_cost(handle)
        state = self.agent.transfer(handle)
        while state == "PROC":
            state = self.agent.check_xfer_state(handle)
        assert state == "DONE", state
        self.agent.release_xfer_handle(handle)


def rows(seed: int) -> Any:
    numpy = importlib.import_module("numpy")
    values = numpy.random.default_rng(seed).integers(
        256, size=(BLOCKS, BLOCK), dtype=numpy.uint8
    )
    if not IS_ON_GPU:
        return values
    torch = importlib.import_module("torch")
    tensor = torch.from_numpy(values).cuda()
    torch.cuda.synchronize()
    return tensor


def target(pipe: Connection) -> None:
    side = Side("target", 1)
    pipe.send((side.agent.get_agent_metadata(), side.address))
    pipe.recv()
    assert (side.rows[::2] == rows(2)[: BLOCKS // 2]).all() and (
        side.rows[1::2] == rows(1)[1::2]
    ).all()
    while not side.agent.check_remote_xfer_done("initiator", b"written"):
        pass
    side.agent.deregister_memory(side.registered)
    pipe.send(None)
    pipe.recv()


def initiator(pipe: Connection) -> None:
    side = Side("initiator", 3)
    metadata, theirs = pipe.recv()
    peer = side.agent.add_remote_agent(metadata)
    side.transfer("READ", peer, theirs, b"")
    assert (side.rows[: BLOCKS // 2] == rows(1)[::2]).all()
    side.rows[:] = rows(2)
    assert (side.rows == rows(2)).all()
    side.transfer("WRITE", peer, theirs, b"written")
    pipe.send(None)
    pipe.recv()
    side.agent.remove_remote_agent(peer)
    side.agent.deregister_memory(side.registered)
    pipe.send(None)


if __name__ == "__main__":
    spawning = multiprocessing.get_context("spawn")
    ours, its = spawning.Pipe()
    other = spawning.Process(target=target, args=(its,), daemon=True)
    other.start()
    its.close()
    initiator(ours)
    other.join()
    sys.exit(other.exitcode)
