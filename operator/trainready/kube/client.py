"""Requests to the API server.

The `kubernetes` package supplies credentials and TLS. Its typed models are bypassed: listing 5,000 nodes
through them takes 779 MiB, against 105 MiB as pages of plain JSON.
"""

import json
import os
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject

from trainready.kube.kinds import PODS, Kind
from trainready.kube.kubeconfig import choose_context

Json = dict[str, Any]

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY = "application/apply-patch+yaml"
_METADATA = "application/json;as={};g=meta.k8s.io;v=v1,application/json"

REQUEST_SECONDS = 30
PAGE_SIZE = 100
# A watch that is silent for this long is dead, since the server is asked to end each one well before.
WATCH_SILENCE_SECONDS = 45


class NoCluster(Exception):
    """There are no usable credentials."""


class ApiError(Exception):
    """A failed request. `status` is 0 when no answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def transient(self) -> bool:
        """Whether the same request, or one made from fresher state, can succeed later."""
        return self.status in (0, 401, 408, 409, 410, 429) or self.status >= 500


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Leave the block quietly if a request in it fails with one of these statuses."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class Client:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._kubeconfig, self._context = kubeconfig, context
        self.configuration = Configuration()
        self._rest: Any = None

    async def log_in(self) -> None:
        """Read the credentials, again if they were rotated."""
        kubeconfig = self._kubeconfig or os.environ.get("KUBECONFIG")
        try:
            if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(self.configuration)
            else:
                kubeconfig = kubeconfig or str(Path.home() / ".kube/config")
                self._context = choose_context(kubeconfig, self._context)
                await config.load_kube_config(kubeconfig, self._context, self.configuration, False)
            self._rest = self._rest or RESTClientObject(self.configuration)
        except Exception as error:  # The loader lets YAML, TLS and plugin errors through as they are.
            raise NoCluster(f"cannot use {kubeconfig or 'the service account'}: {error}") from error

    async def aclose(self) -> None:
        await self._rest.close()

    async def authorization(self) -> str | None:
        """The Authorization header, unless a client certificate does that job."""
        settings = await self.configuration.auth_settings()
        return next((setting["value"] for setting in settings.values() if setting["value"]), None)

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any],
        body: Any = None,
        content_type: str = "application/json",
        timeout: aiohttp.ClientTimeout | None = None,
        accept: str | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {"Content-Type": content_type, "User-Agent": "trainready", "Accept-Encoding": "identity"}
        if accept:
            headers["Accept"] = accept
        if authorization := await self.authorization():
            headers["Authorization"] = authorization
        parameters = urlencode({key: value for key, value in query.items() if value is not None})
        url = f"{self.configuration.host}{path}?{parameters}"
        timeout = timeout or aiohttp.ClientTimeout(total=REQUEST_SECONDS)
        try:
            reply = await self._rest.request(method, url, headers, body, _request_timeout=timeout)
            async with reply.response as response:
                if response.status == 401:
                    await self.log_in()
                if response.status >= 400:
                    raise ApiError(response.status, _explanation(await response.read(), response.status))
                yield response
        except (aiohttp.ClientError, OSError, NoCluster) as error:
            cause = str(error) or type(error).__name__
            raise ApiError(0, f"no answer from {self.configuration.host}: {cause}") from error

    async def request(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json", **query: Any
    ) -> Json:
        async with self._open(method, path, query, body, content_type) as response:
            answer: Json = json.loads(await response.read())
            return answer

    async def get(self, kind: Kind, name: str, namespace: str | None = None) -> Json | None:
        with ignoring(404):
            return await self.request("GET", kind.path(name, namespace))
        return None

    async def serves(self, kind: Kind) -> bool:
        """Whether the API server knows this kind at this version."""
        with ignoring(404):
            served = await self.request("GET", kind.path().rpartition("/")[0])
            return any(resource["name"] == kind.plural for resource in served["resources"])
        return False

    async def as_served(self, kind: Kind) -> Kind:
        """The kind at the best of its versions that the API server has. If it has none, the kind as it is."""
        group: Json = {}
        with ignoring(404):
            group = await self.request("GET", f"/apis/{kind.group}") if kind.older else {}
        served = {version["version"] for version in group.get("versions") or ()}
        return next((replace(kind, version=v) for v in (kind.version, *kind.older) if v in served), kind)

    async def pages(self, kind: Kind, namespace: str | None = None, **query: Any) -> AsyncIterator[Json]:
        query |= {"limit": PAGE_SIZE}
        accept = _METADATA.format("PartialObjectMetadataList") if kind.metadata_only else None
        while True:
            async with self._open("GET", kind.path(namespace=namespace), query, accept=accept) as response:
                page = json.loads(await response.read())
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def items(self, kind: Kind, namespace: str | None = None, **query: Any) -> AsyncIterator[Json]:
        async for page in self.pages(kind, namespace, **query):
            for item in page["items"] or ():
                yield item

    async def watch(
        self, kind: Kind, version: str, namespace: str | None = None, **query: Any
    ) -> AsyncIterator[tuple[str, Json]]:
        """Events after `version`, bookmarks included, until the server ends the stream."""
        query |= {"watch": 1, "resourceVersion": version, "allowWatchBookmarks": "true"}
        query["timeoutSeconds"] = WATCH_SILENCE_SECONDS * 2 // 3
        timeout = aiohttp.ClientTimeout(sock_connect=REQUEST_SECONDS, sock_read=WATCH_SILENCE_SECONDS)
        accept = _METADATA.format("PartialObjectMetadata") if kind.metadata_only else None
        path = kind.path(namespace=namespace)
        async with self._open("GET", path, query, timeout=timeout, accept=accept) as response:
            async for line in response.content:
                if not line.endswith(b"\n"):
                    return
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"].get("code", 500), event["object"].get("message", ""))
                yield event["type"], event["object"]

    async def create(self, kind: Kind, body: Json, **query: Any) -> Json:
        return await self.request("POST", kind.path(None, body["metadata"].get("namespace")), body, **query)

    async def replace(self, kind: Kind, body: Json, subresource: str = "") -> Json:
        metadata = body["metadata"]
        return await self.request(
            "PUT", kind.path(metadata["name"], metadata.get("namespace"), subresource), body
        )

    async def patch(
        self,
        kind: Kind,
        name: str,
        body: Any,
        namespace: str | None = None,
        subresource: str = "",
        content_type: str = MERGE,
        **query: Any,
    ) -> Json:
        return await self.request(
            "PATCH", kind.path(name, namespace, subresource), body, content_type, **query
        )

    async def delete(self, kind: Kind, name: str, namespace: str | None = None, **query: Any) -> None:
        """Delete an object and what it owns. One that is already gone is no error."""
        with ignoring(404):
            await self.request("DELETE", kind.path(name, namespace), propagationPolicy="Background", **query)

    async def log(
        self,
        name: str,
        namespace: str,
        limit_bytes: int,
        container: str | None = None,
        tail: int | None = None,
    ) -> str:
        query = {"limitBytes": limit_bytes, "container": container, "tailLines": tail}
        async with self._open("GET", PODS.path(name, namespace, "log"), query) as response:
            content = bytearray()
            while len(content) < limit_bytes and (chunk := await response.content.read(limit_bytes)):
                content += chunk
            return content[:limit_bytes].decode(errors="replace")


def _explanation(body: bytes, status: int) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return f"HTTP {status}: {body[:200].decode(errors='replace')}"


@asynccontextmanager
async def connect(kubeconfig: str | None = None, context: str | None = None) -> AsyncIterator[Client]:
    """A client for the given kubeconfig, else KUBECONFIG, else this pod's cluster, else ~/.kube/config."""
    client = Client(kubeconfig, context)
    await client.log_in()
    async with aclosing(client):
        yield client
