"""The watcher's one signal to the operator: its pod is not Ready for a moment after it has printed facts.

The kubelet writes that change to the API, so the watcher needs no token.
"""

import time
from contextlib import suppress
from socketserver import BaseRequestHandler, TCPServer

UNREADY_SECONDS = 1.5
"""Two probes fail in that time, so that the kubelet has written the first change before the second."""


class Readiness(TCPServer):
    """Answers the kubelet's readiness probe. A watcher that hangs stops answering too."""

    allow_reuse_address = True

    def __init__(self, address: tuple[str, int]) -> None:
        super().__init__(address, _Answer)
        self._news, self._ready_at = False, 0.0

    def announce(self) -> None:
        self._news = True

    def is_ready(self) -> bool:
        """The answer for one probe. The operator reads the log as the pod turns Ready, too."""
        if self._news:
            self._news, self._ready_at = False, time.monotonic() + UNREADY_SECONDS
        return time.monotonic() >= self._ready_at

    def serve_until(self, deadline: float) -> None:
        while (left := deadline - time.monotonic()) > 0:
            self.timeout = left
            self.handle_request()


class _Answer(BaseRequestHandler):
    server: Readiness

    def handle(self) -> None:
        self.request.settimeout(0.2)
        with suppress(OSError):
            self.request.recv(4096)
            status = b"200 OK" if self.server.is_ready() else b"503 New facts are in the log"
            self.request.sendall(b"HTTP/1.0 " + status + b"\r\nContent-Length: 0\r\n\r\n")
