"""A node's pasted outputs, made into the probe's facts and judged by the operator's rules."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from trainready.api.spec import Thresholds
from trainready.diagnose.citing import again, cited, suspicion, unmeasured
from trainready.diagnose.format import Cited, Hints
from trainready.diagnose.machines import Machine, Output, evidence
from trainready.facts.bounded import MAX_GPUS, MAX_NICS
from trainready.facts.gpus import nvlink_fabric
from trainready.facts.host import MAX_XIDS, Gpu, HostFacts, Nic
from trainready.facts.xid import condense
from trainready.findings import Finding, Reason, Severity, finding
from trainready.parsers.ports import INTERFACE_DOWN
from trainready.rules.baseline import Baseline, learn
from trainready.rules.evidence import counted, listed
from trainready.rules.gpus import assess_gpus, gpu_name
from trainready.rules.links import assess_links
from trainready.rules.matrix import assess_matrix
from trainready.rules.rails import Shape, Slot, commonest, kind, own_shape

PORT_TOOLS = ("ibstat", "sysfs", "ibstatus", "ibv_devinfo", "ibdev2netdev")
"""The most informative first."""
_INTERFACE_TOOLS = ("ethtool", "ibdev2netdev")
"""These show network interfaces, which are often down on purpose."""
_SAME_RATE = 1.0
"""Stands in where a tool prints no rates, so that ports are still compared by their state."""
_PEERS = 3


def thresholds_of(hints: Hints) -> Thresholds:
    return Thresholds(link_speed=f"{hints.link_gbps:g}Gb/s" if hints.link_gbps else None, nics=hints.nics)


def shape_of(nics: Sequence[Nic]) -> Shape:
    """These NICs, taken for compute NICs."""
    return Shape(tuple(Slot(nic.key, nic.address, None, None) for nic in nics), tuple(nics), 0, True)


def judge_machines(machines: Sequence[Machine], hints: Hints) -> Iterator[Cited]:
    for machine in machines:
        for found in (*_gpus(machine), *_pci(machine), *_matrices(machine, hints)):
            yield replace(found, finding=found.finding.but(node=machine.node))
    listings = [max((m.of(tool) for tool in PORT_TOOLS), key=lambda of: len(_ports(of))) for m in machines]
    # A VM's front-end interface is no rail, and beside a list of RDMA ports it could only mislead.
    listings = [listing or machine.of("ethtool") for listing, machine in zip(listings, machines, strict=True)]
    for like in _like([listing for listing in listings if listing]):
        baseline = learn(_host(listing) for listing in like)
        for listing in like:
            for fault in _links(listing, baseline, len(like), hints):
                shown = evidence(listing, fault.reason, fault.device)
                yield cited(fault.but(node=listing[0].node), *shown)


def _ports(listing: Sequence[Output]) -> list[Nic]:
    """Ports whose entry is whole. IPoIB is seldom configured, so its interface's state says nothing."""
    nics = [
        nic
        for output in listing
        for nic in output.reading.nics
        if nic.state and (nic.physical_state != INTERFACE_DOWN or not (nic.interface or "").startswith("ib"))
    ]
    if any(nic.link_layer for nic in nics):
        nics = [nic for nic in nics if nic.link_layer]
    if not any(nic.gbps for nic in nics):
        return [nic.but(gbps=_SAME_RATE) for nic in nics[:MAX_NICS]]
    return [nic for nic in nics if nic.gbps or not nic.up][:MAX_NICS]


def _host(listing: Sequence[Output]) -> HostFacts:
    return HostFacts(probe="host", nics=tuple(_ports(listing)))


def compute_rate(listing: Sequence[Output], device: str | None = None) -> float | None:
    """The usual rate of the compute NICs that these outputs list, or that of one device."""
    host = _host(listing)
    nics = [nic for nic in host.nics or () if nic.name == device] if device else own_shape(host).nics
    return commonest(nic.gbps for nic in nics if nic and nic.up and nic.gbps and nic.gbps != _SAME_RATE)


def _like(listings: Sequence[list[Output]]) -> Iterator[list[list[Output]]]:
    """Nodes with one kind of NIC. Of just two, each could be the odd one, unless their ports match too."""
    by_kind: dict[Hashable, list[list[Output]]] = defaultdict(list)
    for listing in listings:
        kinds = frozenset(kind(nic) for nic in _ports(listing))
        by_kind[listing[0].reading.tool, kinds].append(listing)
    for like in by_kind.values():
        names = {frozenset(nic.name for nic in _ports(listing)) for listing in like}
        yield from [like] if len(like) >= _PEERS or len(names) == 1 else ([listing] for listing in like)


def _links(listing: Sequence[Output], baseline: Baseline, peers: int, hints: Hints) -> Iterator[Finding]:
    host, tool, path = _host(listing), listing[0].reading.tool, listing[0].path
    ports = list(host.nics or ())
    if not ports:
        fix = "Run `ibstat` on the node, and pass all of its output."
        yield unmeasured(f"The output of {tool} shows the state of no RDMA port.", fix).finding
        return
    thresholds = thresholds_of(hints)
    if all(nic.gbps == _SAME_RATE for nic in ports):
        thresholds = thresholds.but(link_speed=None)
        if hints.link_gbps:
            fix = "Run `ibstat` on the node, and pass its output."
            yield unmeasured(f"{tool} printed no rates to hold against --link-speed.", fix).finding
    if tool == "ethtool":
        thresholds = thresholds.but(nics=None)
    if not any(nic.up for nic in ports):
        names = [nic.name for nic in ports]
        message = f"No port is up: {listed(names, 8)} {'is' if len(names) == 1 else 'are'} {ports[0].state}."
        down = next(iter(assess_links(host, shape_of(ports), baseline, Thresholds()).findings))
        unsure = tool in _INTERFACE_TOOLS and not (hints.nics or hints.link_gbps)
        severity = Severity.WARNING if unsure else Severity.FAILURE
        yield down.but(message=message, rail=None, severity=severity)
        return
    chosen = [nic for nic in own_shape(host).nics if nic]
    fastest = max((nic.gbps or 0 for nic in chosen if nic.up), default=0)
    if hints.nics and len(sound := [n for n in chosen if n.up and n.gbps == fastest]) >= hints.nics:
        chosen = sound  # The user has all the NICs that they expect, so the others are spare.
    rest = [nic for nic in ports if chosen and nic not in chosen and kind(nic) == kind(chosen[0])]
    rest.sort(key=lambda nic: (not nic.up, nic.physical_state == "Disabled", -(nic.gbps or 0)))
    usual = len(baseline.slots or ()) if peers >= _PEERS else 0
    lacking = max((hints.nics or usual) - len(chosen), 0)
    chosen = sorted(chosen + rest[:lacking], key=lambda nic: (len(nic.name), nic.name, nic.port))
    if usual and not thresholds.nics and tool != "ethtool":
        thresholds = thresholds.but(nics=usual)
    findings = assess_links(host, shape_of(chosen), baseline, thresholds).findings
    every = [nic for output in listing for nic in output.reading.nics]
    if tool != "ibdev2netdev" and len(every) > len(ports):
        unread = sorted({nic.name for nic in every} - {nic.name for nic in ports})
        yield from (found for found in findings if found.reason is not Reason.NIC_MISSING)
        fix = "Run `ibstat` on the node, and pass all of its output."
        yield unmeasured(f"The output is incomplete for {listed(unread) or 'a port'}.", fix).finding
        return
    yield from findings
    if hints.nics:
        return
    hint = (
        f"If so, say how many there should be: {again(path, f'--nics {min(len(chosen) + len(rest), 64)}')}."
    )
    if spare := [nic.name for nic in rest[lacking:] if not nic.up]:
        message = f"Down: {listed(spare)}. These may be compute NICs, or ports that were never cabled."
        yield suspicion(Reason.LINK_DOWN, message, f"Check whether they are needed. {hint}", device=spare[0])
    elif slow := [nic.name for nic in rest[lacking:] if (nic.gbps or 0) < (chosen[0].gbps or 0)]:
        message = f"Slower than their siblings: {listed(slow)}. They may be meant for storage."
        yield suspicion(Reason.LINK_SPEED_LOW, message, f"Check if they are rails. {hint}", device=slow[0])
    elif len(chosen) == 7 and not findings and tool != "ethtool":
        fix = f"If the node should have eight, run {again(path, '--nics 8')}."
        yield suspicion(Reason.NIC_MISSING, "7 compute NICs are listed, where nodes usually have 8.", fix)


def _merged_gpus(machine: Machine) -> list[Gpu]:
    gpus = {gpu.index: gpu for output in machine.of("nvidia-smi -q") for gpu in output.reading.gpus}
    for linked in (gpu for output in machine.of("nvidia-smi nvlink") for gpu in output.reading.gpus):
        links = {"nvlinks_up": linked.nvlinks_up, "nvlinks_down": linked.nvlinks_down}
        gpus[linked.index] = gpus.get(linked.index, linked).but(**links)
    return list(gpus.values())[:MAX_GPUS]


def _gpus(machine: Machine) -> Iterator[Cited]:
    used = machine.of("nvidia-smi -q", "nvidia-smi nvlink", "dmesg")
    if not used:
        return
    xids = condense([xid for output in used for xid in output.reading.xids], MAX_XIDS)
    virtual = any(output.reading.virtual for output in machine.outputs)
    host = HostFacts(probe="host", gpus=tuple(_merged_gpus(machine)), xids=xids, virtual=virtual)
    baseline = learn([host])
    if fabric := nvlink_fabric(baseline.gpu_model):
        baseline = replace(baseline, nvlinks=fabric.links)
    findings = [
        *assess_gpus(host, None, baseline).findings,
        *assess_links(host, Shape(), baseline, Thresholds()).findings,
    ]
    failing = any(found.fails for found in findings)
    dead = [gpu for gpu in host.gpus if gpu.nvlinks_up == 0 and "PCI" not in (gpu.model or "").upper()]
    if dead and not failing:
        fix = "Run `nvidia-smi topo -m`. A PCIe card without a bridge has no active link by design."
        name = f"GPU{dead[0].index}"
        findings.append(suspicion(Reason.NVLINK_DOWN, f"{name} has no active NVLink.", fix, device=name))
    for gpu in host.gpus if not virtual else ():
        if gpu.pcie and not gpu.busy and gpu.pcie.width < (gpu.pcie.best_width or 0):
            findings.append(_idle_link(f"GPU{gpu.index}", gpu))
    addresses = {f"GPU{gpu.index}": gpu.address for gpu in host.gpus}
    for found in findings:
        yield cited(found, *evidence(used, found.reason, found.device, addresses.get(found.device or "")))


def _idle_link(name: str, gpu: Gpu) -> Finding:
    hop = gpu.pcie if gpu.pcie and gpu.pcie.degraded else gpu.pcie_above
    assert hop
    return suspicion(
        Reason.PCIE_DEGRADED,
        f"The PCIe link {'above' if hop.address else 'of'} {name} runs at {hop.now}, and can do {hop.best}. "
        "An idle GPU may do that to save power.",
        "Run `nvidia-smi -q` while a job keeps the GPU busy, and pass its output too.",
        device=name,
        observed=hop.now,
        expected=hop.best,
    )


def _pci(machine: Machine) -> Iterator[Cited]:
    busy = {gpu.address for gpu in _merged_gpus(machine) if gpu.busy}
    for output in machine.of("lspci"):
        reading = output.reading
        gpus = tuple(gpu.but(busy=gpu.address in busy) for gpu in reading.gpus)
        host = HostFacts(probe="host", gpus=gpus, nics=tuple(reading.nics), virtual=reading.virtual)
        switches = {gpu.switch for gpu in gpus if gpu.switch}
        near = [nic for nic in reading.nics if nic.switch in switches]
        baseline = Baseline(pcie=commonest((n.pcie.speed, n.pcie.width) for n in reading.nics if n.pcie))
        if reading.virtual:
            # Without the real ports above them, NICs can only be held against others of their model.
            model = commonest(nic.model for nic in reading.nics if nic.model)
            near = [nic for nic in reading.nics if nic.model == model]
            baseline = Baseline(pcie=commonest((n.pcie.speed, n.pcie.width) for n in near if n.pcie))
        findings = [
            *assess_gpus(host, None, baseline).findings,
            *assess_links(host, shape_of(near or reading.nics), baseline, Thresholds()).findings,
        ]
        for gpu in gpus if not reading.virtual else ():
            if not gpu.busy and gpu.pcie and gpu.pcie.degraded:
                findings.append(_idle_link(gpu_name(host, baseline, gpu.address, gpu), gpu))
        if len(gpus) == 7:
            message = f"{counted(7, 'GPU')} are on the PCI bus, where nodes usually have 8."
            findings.append(finding(Reason.GPU_MISSING, message, severity=Severity.WARNING))
        names = {gpu.switch: gpu_name(host, baseline, gpu.address, gpu) for gpu in gpus}
        beside = {nic.name: names.get(nic.switch) for nic in near}
        for found in findings:
            also = beside.get(found.device or "") if found.reason is Reason.ACS_ENABLED else None
            # lspci cannot tell a storage NIC from a compute NIC, so it cannot number the rails.
            yield cited(found.but(rail=None), *evidence([output], found.reason, found.device, also))


def _matrices(machine: Machine, hints: Hints) -> Iterator[Cited]:
    for output in machine.outputs:
        if matrix := output.reading.matrix:
            for found in assess_matrix(matrix, hints.gpu, hints.nics):
                yield cited(found, *evidence([output], found.reason, found.device))
