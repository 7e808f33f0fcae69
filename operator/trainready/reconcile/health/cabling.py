"""What the cables add to a review: switches and ports in findings, and labels that disagree with them."""

from collections.abc import Mapping

from trainready.api.open_findings import as_node_finding, worst
from trainready.api.report import NodeFinding
from trainready.api.spec import CheckSpec
from trainready.checks.cluster import Reports
from trainready.facts.node import Node
from trainready.findings import Reason
from trainready.rules.network.cabling import judge_labels
from trainready.rules.network.switch_ports import SwitchPorts
from trainready.topology.labels import block_labels


def with_switches(
    spec: CheckSpec, nodes: Mapping[str, Node], reports: Reports
) -> tuple[Reports, list[NodeFinding]]:
    """The reports whose findings change, and the findings that belong to no node.

    Results keep their findings as they were made, so a name is never older than the last review.
    """
    # A label never fails a node or a check, so only Ignore applies to it.
    ignored = spec.severity.get(Reason.MISCABLED) == "Ignore"
    odd, general = judge_labels({} if ignored else block_labels(nodes, spec.fabric.block_label), reports)
    ports, changed = SwitchPorts(reports), {}
    for name, report in reports.items():
        if report.findings or name in odd:
            notes = [as_node_finding(odd[name])] if name in odd else []
            changed[name] = report.replace(findings=worst(spec, [*ports.named(report), *notes]))
    return changed, list(map(as_node_finding, general))
