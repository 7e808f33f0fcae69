"""The machines' histories. All checks share them, and people may delete them, so they are watched."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial

from pydantic import ValidationError

from trainready.api.machine import MachineHistory, history_object
from trainready.kube import ApiError, Client, Informer, Json
from trainready.kube.client import JSON_PATCH
from trainready.kube.kinds import HISTORIES

logger = logging.getLogger(__name__)

REFUSED_FOR = timedelta(minutes=1)


def _history(body: Json) -> MachineHistory | None:
    try:
        return MachineHistory.model_validate(body.get("status") or {})
    except ValidationError as error:
        logger.warning("The history %s cannot be read, so it is ignored: %s", body["metadata"]["name"], error)
        return None


class Histories:
    def __init__(self, client: Client, changed: Callable[[object, object], None]) -> None:
        self._client = client
        self.informer = Informer(client, HISTORIES, _history, changed, optional=True)
        # A write that failed may still have landed, so what it touched is read again.
        self._in_doubt: set[str] = set()
        self._refused_until = datetime.now(UTC)

    def snapshot(self) -> Mapping[str, MachineHistory] | None:
        """None for a while after the API server has refused a write, so that taints do not wait for it."""
        return dict(self.informer.items) if datetime.now(UTC) >= self._refused_until else None

    async def refresh(self) -> None:
        for name in list(self._in_doubt):
            await self._write(name, partial(self._client.get, HISTORIES, name))

    async def save(self, name: str, history: MachineHistory) -> None:
        body = history_object(name, history)

        async def put() -> Json | None:
            if name not in self.informer.items:
                return await self._client.create(HISTORIES, body)
            patch = [{"op": "add", "path": "/status", "value": body["status"]}]
            try:
                return await self._client.patch(HISTORIES, name, patch, content_type=JSON_PATCH)
            except ApiError as error:
                # A person has deleted it, and this decision did not know.
                raise (ApiError(409, str(error)) if error.status == 404 else error) from None

        await self._write(name, put)

    async def delete(self, name: str) -> None:
        await self._write(name, partial(self._client.delete, HISTORIES, name))

    async def _write(self, name: str, request: Callable[[], Awaitable[Json | None]]) -> None:
        self._in_doubt.add(name)
        try:
            body = await request()
        except ApiError as error:
            if not error.transient:
                self._in_doubt.discard(name)
                self._refused_until = datetime.now(UTC) + REFUSED_FOR
            raise
        if body:
            self.informer.absorb(body)
        else:
            self.informer.forget(name)
        self._in_doubt.discard(name)
