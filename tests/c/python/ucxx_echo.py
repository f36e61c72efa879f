"""A UCXX server echoes arrays to a client, as tagged and as active messages."""

import asyncio

import numpy as np
import ucxx
from ucxx._lib_async import Endpoint
from ucxx._lib_async.utils_test import wait_listener_client_handlers

LENGTHS = [1, 1000, 1 << 20]


async def echo(client: Endpoint) -> None:
    for length in LENGTHS:
        array = np.empty(length, dtype="u8")
        await client.recv(array)
        await client.send(array)
        await client.am_send(await client.am_recv())


async def main() -> None:
    listener = ucxx.create_listener(echo)
    server = await ucxx.create_endpoint("127.0.0.1", listener.port)
    for length in LENGTHS:
        sent, received = np.arange(length, dtype="u8"), np.empty(length, dtype="u8")
        await server.send(sent)
        await server.recv(received)
        assert (received == sent).all()
        await server.am_send(sent.view("u1"))
        assert bytes(await server.am_recv()) == sent.tobytes()
    await server.close()
    await wait_listener_client_handlers(listener)
    listener.close()
    ucxx.stop_notifier_thread()
    print("echoed")


if __name__ == "__main__":
    asyncio.run(main())
