"""Points Dask's search for its own address at loopback, in every process of a test.

Dask connects a UDP socket to a public address, and asks which local one that chose.
"""

import socket
from typing import Any

connect = socket.socket.connect


def connect_locally(self: socket.socket, address: Any) -> None:
    if self.type == socket.SOCK_DGRAM and self.family == socket.AF_INET:
        address = ("127.0.0.1", address[1])
    connect(self, address)


socket.socket.connect = connect_locally  # type: ignore[assignment, method-assign]
