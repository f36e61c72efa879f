"""A Dask cluster on UCXX loses a worker that holds results, and still gets the right sum."""

import os
import signal

import numpy as np
from distributed import Client, LocalCluster, wait
from numpy.typing import NDArray

BLOCKS = 8
LENGTH = 1 << 18


def block(index: int) -> NDArray[np.int64]:
    return np.arange(index * LENGTH, (index + 1) * LENGTH)


def total(blocks: list[NDArray[np.int64]]) -> int:
    return sum(int(each.sum()) for each in blocks)


def main() -> None:
    with (
        LocalCluster(
            protocol="ucxx",
            host="127.0.0.1",
            n_workers=2,
            threads_per_worker=1,
            dashboard_address=None,
        ) as cluster,
        Client(cluster, timeout=120) as client,
    ):
        blocks = client.map(block, range(BLOCKS))
        wait(blocks)
        (victim,) = client.who_has(blocks[0])[blocks[0].key]
        os.kill(client.run(os.getpid, workers=[victim])[victim], signal.SIGKILL)

        count = BLOCKS * LENGTH
        assert client.submit(total, blocks).result() == count * (count - 1) // 2
        assert victim not in client.who_has(blocks[0])[blocks[0].key]
        print("summed")


if __name__ == "__main__":
    main()
