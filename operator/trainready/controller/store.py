"""One check's status and reports. The operator is their only writer, so it reads them once and keeps them."""

import logging
from collections.abc import Callable
from functools import partial

from pydantic import ValidationError

from trainready.api import names
from trainready.api.report import ReportStatus
from trainready.api.status import CheckStatus
from trainready.api.storage import report_name, report_object
from trainready.kube import ApiError, Client, Json
from trainready.kube.client import JSON_PATCH
from trainready.kube.kinds import CHECKS, REPORTS

logger = logging.getLogger(__name__)


class CheckGone(Exception):
    """The check was deleted, or replaced by another of the same name."""


class Store:
    def __init__(
        self, client: Client, name: str, uid: str, written: Callable[[Json], None] = lambda _: None
    ) -> None:
        """The callback `written` gets each report as the API server stored it."""
        self._client, self._name, self._uid, self._written = client, name, uid, written
        self.status = CheckStatus()
        self.reports: dict[str, ReportStatus] = {}
        self._loaded = False
        # A write that failed may still have landed, so what it touched is read again.
        self._status_in_doubt = True
        self._reports_in_doubt: set[str] = set()
        self.deleted: set[str] = set()
        """The names of reports that were seen to go, whoever deleted them and whichever check's they were."""
        self._lost: set[str] = set()

    async def refresh(self) -> None:
        if self._status_in_doubt:
            body = await self._client.get(CHECKS, self._name)
            if body is None or body["metadata"]["uid"] != self._uid:
                raise CheckGone
            try:
                self.status = CheckStatus.model_validate(body.get("status") or {})
            except ValidationError as error:
                logger.warning("The status of %s cannot be read, so it starts afresh: %s", self._name, error)
                self.status = CheckStatus()
            self._status_in_doubt = False
        if not self._loaded:
            async for body in self._client.items(REPORTS, labelSelector=f"{names.CHECK_LABEL}={self._name}"):
                await self._take(body)
            self._loaded = True
        for node in list(self._reports_in_doubt):
            body = await self._client.get(REPORTS, report_name(self._name, node))
            if body:
                self.reports.pop(node, None)
                self._written(body)
                await self._take(body)
            elif node in self.reports:
                self._lost.add(node)
            self._reports_in_doubt.remove(node)

    async def lost_reports(self) -> dict[str, ReportStatus]:
        """The reports that somebody else deleted and that are to be saved again, by node."""
        if self.deleted:
            self._lost |= {node for node in self.reports if report_name(self._name, node) in self.deleted}
            self.deleted.clear()
        if not self._lost:
            return {}
        # The garbage collector can take a deleted check's reports before the news of the check arrives.
        check = await self._client.get(CHECKS, self._name)
        if check is None or check["metadata"]["uid"] != self._uid or "deletionTimestamp" in check["metadata"]:
            return {}
        return {node: self.reports[node] for node in self._lost if node in self.reports}

    async def _take(self, body: Json) -> None:
        metadata = body["metadata"]
        if all(owner["uid"] != self._uid for owner in metadata.get("ownerReferences") or ()):
            # An earlier check of the same name left this report behind.
            await self._client.delete(REPORTS, metadata["name"])
            return
        try:
            self.reports[body["spec"]["nodeName"]] = ReportStatus.model_validate(body.get("status") or {})
        except ValidationError as error:
            logger.warning(
                "Report %s cannot be read, so its node is tested anew: %s", metadata["name"], error
            )

    async def save_status(self, status: CheckStatus) -> None:
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": self._uid},
            {"op": "add", "path": "/status", "value": status.as_json()},
        ]
        self._status_in_doubt = True
        await self._client.patch(CHECKS, self._name, patch, subresource="status", content_type=JSON_PATCH)
        self.status, self._status_in_doubt = status, False

    async def save_report(self, node: str, status: ReportStatus) -> None:
        body = report_object(self._name, self._uid, node, status)
        patch = [{"op": "add", "path": "/status", "value": body["status"]}]
        update = partial(
            self._client.patch, REPORTS, body["metadata"]["name"], patch, content_type=JSON_PATCH
        )
        create = partial(self._client.create, REPORTS, body)
        exists = node in self.reports and node not in self._lost
        first, second = (update, create) if exists else (create, update)
        self._reports_in_doubt.add(node)
        try:
            stored = await first()
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            stored = await second()
        self._written(stored)
        self._lost.discard(node)
        self.reports[node] = status
        self._reports_in_doubt.remove(node)

    async def delete_report(self, node: str) -> None:
        self.reports.pop(node, None)
        self._lost.discard(node)
        self._reports_in_doubt.add(node)
        await self._client.delete(REPORTS, report_name(self._name, node))
        self._reports_in_doubt.remove(node)
