"""The report as CSV: a row for each finding on each node, and one for a node that has none."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache

from trainready.api.names import TaintKeys
from trainready.api.open_findings import as_node_finding
from trainready.api.report import NodeFinding, ReportStatus
from trainready.facts.host import HostFacts
from trainready.facts.packed import unpack
from trainready.findings import fix_of, one_line
from trainready.rules.network.switch_ports import with_own_ports
from trainready.views.check import CheckView
from trainready.views.collector import FleetCollector
from trainready.views.node.identity import Identity, identity_of, machine_of
from trainready.views.rows import NodeRow

COLUMNS = (
    "check", "node", "verdict", "provider_id", "instance_type", "machine_serial", "system_uuid", "block",
    "reason", "severity", "scope", "action", "device", "rail", "pci_address", "gpu_uuid", "port_guid",
    "part_serial", "switch", "switch_port", "observed", "expected", "message", "fix", "since", "last_seen",
    "gpu_model", "software", "taints",
)  # fmt: skip

Cell = str | int | datetime | None
Row = dict[str, Cell]

# Where a spreadsheet would start a formula. In some locales it splits at semicolons, even inside quotes.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
# It would round a serial number, and take a PCI address for a time of day.
_NOT_KEPT_AS_TEXT = re.compile(
    r"'.*|true|false|[\s($]*\.?\d[\d\s.,:/%e+\-)]*"
    r"|[\d\s/-]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[\d\s/-]*",
    re.IGNORECASE,
)


def as_text(text: str) -> str:
    """The text on one line, with an apostrophe wherever a spreadsheet would compute or convert it."""
    text = one_line(text, 4096)
    lead = "'" if _NOT_KEPT_AS_TEXT.fullmatch(text) else ""
    return _FORMULA.sub(r"\1'", lead + text)


def _cell(value: Cell) -> str | int | None:
    if isinstance(value, datetime):
        return value.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return as_text(value) if isinstance(value, str) else value


def sheet(rows: Iterable[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS)
    writer.writeheader()
    writer.writerows({column: _cell(value) for column, value in row.items()} for row in rows)
    return text.getvalue()


def _about(found: NodeFinding, identity: Identity) -> Row:
    parts = identity.parts_of(found)

    def joined(numbers: Iterable[str | None]) -> str:
        return " ".join(dict.fromkeys(filter(None, numbers)))

    copied = ("reason", "severity", "scope", "action", "device", "rail", "switch", "observed", "expected")
    return {name: getattr(found, name) for name in copied} | {
        "pci_address": joined(part.address for part in parts),
        "gpu_uuid": joined(part.id for part in parts if part.kind == "GPU"),
        "port_guid": joined(part.id for part in parts if part.kind == "NIC"),
        "part_serial": joined(part.serial for part in parts),
        "switch_port": found.port,
        "message": found.message,
        "fix": fix_of(found),
        "since": found.since,
        "last_seen": found.seen,
    }


def node_rows(check: str, node: NodeRow, identity: Identity, findings: Sequence[NodeFinding]) -> list[Row]:
    machine: Row = {
        "check": check,
        "node": node.name,
        "verdict": node.verdict,
        "provider_id": identity.provider_id,
        "instance_type": identity.instance_type,
        "machine_serial": identity.serial,
        "system_uuid": identity.system_uuid,
        "block": node.block,
        "gpu_model": node.gpu_model,
        "software": node.software,
        "taints": " ".join(node.taints),
    }
    return [machine | _about(found, identity) for found in findings] or [machine]


class SheetCollector(FleetCollector):
    """Keeps enough of every report for its rows, since a sheet leaves out no node."""

    def __init__(self, check: CheckView, keys: TaintKeys, now: datetime) -> None:
        super().__init__(check, keys, now)
        self._evidence: dict[str, tuple[tuple[NodeFinding, ...], str | None]] = {}

    def add_report(self, name: str, report: ReportStatus) -> None:
        super().add_report(name, report)
        self._evidence[name] = with_own_ports(report), report.evidence.host

    def rows(self) -> Iterator[Row]:
        """First the findings that belong to no node, which only the check's status holds."""
        fleet, baseline = self.fleet(), cache(self._baseline)
        for cause in self.check.status.findings:
            if not cause.nodes:
                yield {"check": fleet.check, "block": cause.block} | _about(
                    as_node_finding(cause), Identity()
                )
        for node in fleet.nodes:
            findings, packed = self._evidence.get(node.name, ((), None))
            host = unpack(HostFacts, packed) or HostFacts(probe="host")
            identity = (
                identity_of(node, findings, host, baseline(self._kinds[node.name]))
                if findings
                else machine_of(node, host)
            )
            yield from node_rows(fleet.check, node, identity, findings)
