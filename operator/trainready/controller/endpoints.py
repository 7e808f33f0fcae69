"""The operator's HTTP endpoints: /healthz, /readyz and /metrics."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from trainready.controller.gates import Gates
from trainready.controller.logs import ErrorCount
from trainready.controller.metrics import CheckSnapshot, Snapshot
from trainready.controller.runners import Runners


class Endpoints:
    def __init__(self) -> None:
        self.ready = False
        """What /readyz says. It is true while waiting for the Lease, or a rolling update could not end."""
        self.leading: tuple[Runners, Gates] | None = None
        self._errors = ErrorCount()
        self._scraping = asyncio.Lock()

    @asynccontextmanager
    async def serving(
        self, address: str, health_port: int | None, metrics_port: int | None
    ) -> AsyncIterator[None]:
        routes: dict[int, list[web.RouteDef]] = {}
        if health_port is not None:
            routes[health_port] = [web.get("/healthz", self._alive), web.get("/readyz", self._ready)]
        if metrics_port is not None:
            routes.setdefault(metrics_port, []).append(web.get("/metrics", self._metrics))
        async with AsyncExitStack() as stack:
            logging.getLogger().addHandler(self._errors)
            stack.callback(logging.getLogger().removeHandler, self._errors)
            for port, served in routes.items():
                application = web.Application()
                application.add_routes(served)
                runner = web.AppRunner(application, access_log=None)
                await runner.setup()
                stack.push_async_callback(runner.cleanup)
                await web.TCPSite(runner, address, port).start()
            yield

    async def _alive(self, _: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def _ready(self, _: web.Request) -> web.Response:
        return web.Response(text="ok") if self.ready else web.Response(status=503, text="starting")

    async def _metrics(self, _: web.Request) -> web.Response:
        # Scrapes run in a thread, one at a time, so that a large fleet does not delay the Lease's renewal.
        async with self._scraping:
            body = await asyncio.to_thread(self._snapshot().exposition)
        response = web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
        response.enable_compression()
        return response

    def _snapshot(self) -> Snapshot:
        now, errors = datetime.now(UTC), dict(self._errors.by_component)
        if self.leading is None:
            return Snapshot(now, False, errors)
        runners, gates = self.leading
        checks = {
            runner.name: CheckSnapshot(
                runner.name,
                runner.spec,
                runner.store.status,
                {name: report for name, report in runner.store.reports.items() if not report.life.left_time},
                runners.cluster.task_cache.gpu_time.seconds(runner.name),
                runners.cluster.turn_cache.counts(runner.name),
            )
            for runner in runners.values()
            if not runner.leaving
        }
        return Snapshot(now, True, errors, list(checks.values()), list(gates.all()))
