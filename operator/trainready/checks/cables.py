"""The operator's half of discovery: what it tells the host probe, and what it keeps of the answers."""

from collections.abc import Mapping
from dataclasses import replace

from trainready.api.cabling import Cabling, Leaf
from trainready.api.report import ReportStatus, one_copy
from trainready.api.spec import CheckSpec
from trainready.api.status import Stage
from trainready.checks.cluster import ClusterView
from trainready.checks.pods import literal
from trainready.checks.pool import Pool
from trainready.checks.task import Task
from trainready.facts.cables import MAX_CABLES, Asked, Cable, Cables
from trainready.facts.host import HostFacts, Nic
from trainready.facts.network.layout import Layout
from trainready.facts.packed import pack, unpack
from trainready.findings import Assessment
from trainready.rules.network.cabling import assess_cabling
from trainready.rules.network.switch_ports import nic_of
from trainready.topology.blocks import in_blocks, wiring_of


def _known(report: ReportStatus | None) -> Cables:
    return (report and unpack(Cables, report.evidence.cables)) or Cables()


def discovery_arguments(spec: CheckSpec, cluster: ClusterView, task: Task) -> list[str]:
    """What makes the task's probe ask its ports, and tells it which have been asked."""
    if not spec.fabric.discover or task.stage is not Stage.HOST_PROBE:
        return []
    report, run = cluster.reports.get(task.nodes[0]), cluster.check.status.run
    known = _known(report)
    bad = {nic_of(found, report) for found in report.findings if found.fails} if report else set()
    asked = Asked(
        boot_id=known.boot_id,
        changes={cable.key: cable.changes for cable in known.cables if cable.changes is not None},
        silent=tuple(cable.key for cable in known.cables if cable.silent),
        side_silent=tuple(cable.key for cable in known.cables if cable.side_silent),
        bad=tuple(sorted(filter(None, bad))),
        # A node that is due may be so because of a fault, whose verdict must not wait for LLDP.
        patient=run is not None and run.covers != "Due",
    )
    return ["--discover", literal(asked.model_dump_json(exclude_defaults=True))]


def _as_it_is(cable: Cable, nic: Nic | None) -> Cable | None:
    """The cable with its link's state. A NIC that a pod has taken along keeps its cables."""
    if nic is None:
        return cable
    own = (link for link in nic.links if (link.interface if cable.member else link.port) == cable.link)
    link = next(own, None)
    if link is None and nic.links and nic.link_layer == "Ethernet":
        return None  # The bond or the planes were set up anew.
    down = link.up is False if link else nic.up is False and nic.physical_state != "LinkUp"
    return cable.replace(nic=nic.name, down=down, **({"changes": None, "side": None} if down else {}))


def remembered(known: Cables, host: HostFacts) -> Cables:
    """The cables after a reading of the host. One that was not asked keeps its neighbour."""
    cables = {cable.key: cable for cable in known.cables}
    if host.boot_id and host.boot_id != known.boot_id:
        unasked = {"changes": None, "silent": False, "side_silent": False, "side": None}
        cables = {key: cable.replace(**unasked) for key, cable in cables.items()}
    if host.cables is not None:
        cables = {key: cable.replace(side=None) for key, cable in cables.items()}
    for new in host.cables or ():
        old = cables.get(new.key, new)
        base = new if new.neighbor or new.silent else old
        cables[new.key] = base.replace(side=new.side, side_silent=new.side_silent or old.side_silent)
    nics = {nic.address or nic.name: nic for nic in host.nics or ()}
    present_first = sorted(cables.values(), key=lambda cable: (cable.address or cable.nic) not in nics)
    current = filter(None, (_as_it_is(c, nics.get(c.address or c.nic)) for c in present_first[:MAX_CABLES]))
    # Only a probe that asks settles a boot, so that the first one of each is patient.
    boot_id = host.boot_id if host.cables is not None else known.boot_id
    return Cables(boot_id=boot_id, cables=tuple(current))


def with_cables(report: ReportStatus, host: HostFacts) -> ReportStatus:
    """The report with what a reading of the host adds to its cables."""
    if host.cables is None and report.evidence.cables is None:
        return report
    return report.replace(evidence=report.evidence.replace(cables=pack(remembered(_known(report), host))))


def with_leaves(spec: CheckSpec, report: ReportStatus, layout: Layout) -> ReportStatus:
    """The report with the switch of each compute NIC. Storage and management networks make no blocks."""
    cables = sorted(_known(report).cables, key=lambda cable: (cable.plane or 0, cable.member or ""))
    leaves = [
        Leaf(rail=rail.index, plane=cable.plane, id=cable.neighbor.id, name=cable.neighbor.name)
        for rail in (layout.rails if spec.fabric.discover else ())
        for cable in cables
        if cable.neighbor and (cable.address or cable.nic) == (rail.pci_address or rail.device)
    ]
    if spec.fabric.discover and not layout.rails:
        return report  # The NICs could not be read.
    cabling = Cabling(block=report.cabling and report.cabling.block, leaves=tuple(leaves))
    return report.replace(cabling=one_copy(cabling) if leaves else None)


def judge_cabling(
    pool: Pool, probed: Mapping[str, ReportStatus], found: Mapping[str, Assessment]
) -> tuple[Pool, dict[str, Assessment]]:
    """The pool with the blocks that the `probed` nodes' cables add, and `found` with the wrong cables."""
    if not found:
        return pool, {}
    reports = in_blocks(pool.spec.fabric, pool.cluster.nodes, {**pool.cluster.reports, **probed})
    # Only like nodes number their rails alike.
    wiring = wiring_of({name: reports[name] for name in pool.names if name in reports})
    wrong = assess_cabling(wiring, {name: reports[name] for name in found})
    placed = replace(pool, cluster=replace(pool.cluster, reports=reports))
    return placed, {name: one | wrong[name] for name, one in found.items()}
