"""Serves a mock from a process of its own, so that it takes no time from the client."""

import asyncio
import multiprocessing
import socket

from tornado.httpserver import HTTPServer
from tornado.web import Application, RequestHandler


def _serve(listening: socket.socket, handler: type[RequestHandler]) -> None:
    async def forever() -> None:
        HTTPServer(Application([(".*", handler)])).add_socket(listening)
        await asyncio.Event().wait()

    listening.setblocking(False)
    asyncio.run(forever())


def start_server(handler: type[RequestHandler]) -> str:
    """Start a server for `handler`, and return its URL. The server ends with this process."""
    listening = socket.create_server(("127.0.0.1", 0), backlog=512)
    multiprocessing.Process(target=_serve, args=(listening, handler), daemon=True).start()
    return f"http://127.0.0.1:{listening.getsockname()[1]}/v1"
