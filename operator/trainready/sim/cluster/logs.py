"""The one HTTPS port from which the API server fetches the container logs of every simulated node."""

import re
import socket
import ssl
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

# A kubelet's `tailLines` counts records, and CRI-O puts at most 8 KiB of a line into one.
_RECORD = re.compile(rb"[^\n]{0,8191}\n|[^\n]{1,8192}")


class Logs:
    def __init__(self) -> None:
        self._packed: dict[str, bytes] = {}
        self.port = 0

    def write(self, pod: str, text: str) -> None:
        self._packed[pod] = zlib.compress(text.encode(), 1)

    def remove(self, pod: str) -> None:
        self._packed.pop(pod, None)

    async def _read(self, request: web.Request) -> web.Response:
        packed = self._packed.get("{namespace}/{pod}".format_map(request.match_info))
        if packed is None:
            message = 'container "{container}" in pod "{pod}" is waiting to start'
            return web.Response(status=400, text=message.format_map(request.match_info))
        content = zlib.decompress(packed)
        if (tail := request.query.get("tailLines", "")).isdecimal():
            content = b"".join(_RECORD.findall(content)[-int(tail) :]) if int(tail) else b""
        if (limit := request.query.get("limitBytes", "")).isdecimal():
            content = content[: int(limit)]
        return web.Response(body=content, content_type="text/plain")

    @asynccontextmanager
    async def serving(self, certificate: Path, key: Path) -> AsyncIterator[None]:
        application = web.Application()
        application.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self._read)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            listener = socket.create_server(("127.0.0.1", 0))
            self.port = listener.getsockname()[1]
            await web.SockSite(runner, listener, ssl_context=context, backlog=1024).start()
            yield
        finally:
            await runner.cleanup()
