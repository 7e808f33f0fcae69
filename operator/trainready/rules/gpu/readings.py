"""A node's GPUs and PCI tree as pasted, made into the probe's facts and judged by the operator's rules."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from trainready.api.spec import Thresholds
from trainready.facts.bounded import MAX_GPUS
from trainready.facts.catalog import find_gpu, is_card
from trainready.facts.files import Hints
from trainready.facts.gpu.xid import condense
from trainready.facts.host import MAX_XIDS, Gpu, HostFacts
from trainready.facts.pci import card_of
from trainready.findings import Finding, Reason, RepairAction, Severity, finding
from trainready.rules.baseline import Baseline, learn
from trainready.rules.cited import Cited, cited, suspicion
from trainready.rules.common import counted
from trainready.rules.gpu.health import assess_gpus, gpu_name
from trainready.rules.gpu.matrix import assess_matrix
from trainready.rules.machines import Machine, evidence
from trainready.rules.network.links import assess_links
from trainready.rules.network.nic_firmware import firmware_failure
from trainready.rules.network.ports import shape_of
from trainready.rules.network.rails import Shape, commonest


def judge_gpus(machines: Sequence[Machine], hints: Hints) -> Iterator[Cited]:
    for machine in machines:
        for found in (*_gpus(machine), *_nic_firmware(machine), *_pci(machine), *_matrices(machine, hints)):
            yield replace(found, finding=found.finding.replace(node=machine.node))


def _merged_gpus(machine: Machine) -> list[Gpu]:
    gpus = {gpu.index: gpu for output in machine.of("nvidia-smi -q") for gpu in output.gpus}
    for linked in (gpu for output in machine.of("nvidia-smi nvlink") for gpu in output.gpus):
        links = {"nvlinks_up": linked.nvlinks_up, "nvlinks_down": linked.nvlinks_down}
        gpus[linked.index] = gpus.get(linked.index, linked).replace(**links)
    return list(gpus.values())[:MAX_GPUS]


def _gpus(machine: Machine) -> Iterator[Cited]:
    used = machine.of("nvidia-smi -q", "nvidia-smi nvlink", "dmesg")
    if not used:
        return
    xids = condense([xid for output in used for xid in output.xids], MAX_XIDS)
    virtual = any(output.virtual for output in machine.outputs)
    host = HostFacts(probe="host", gpus=tuple(_merged_gpus(machine)), xids=xids, virtual=virtual)
    baseline = learn([host])
    findings = [
        *assess_gpus(host, None, baseline).findings,
        *assess_links(host, Shape(), baseline, Thresholds()).findings,
    ]
    failing = any(found.fails for found in findings)
    dead = [
        gpu
        for gpu in host.gpus
        if gpu.nvlinks_up == 0 and not (gpu.mig or is_card(find_gpu(gpu.model), gpu.model))
    ]
    if dead and not failing:
        fix = "Run `nvidia-smi topo -m`. A lone GPU, and one under MIG, have no active link by design."
        name = f"GPU{dead[0].index}"
        findings.append(suspicion(Reason.NVLINK_DOWN, f"{name} has no active NVLink.", fix, device=name))
    for gpu in host.gpus if not virtual else ():
        if gpu.pcie and not gpu.busy and gpu.pcie.width < (gpu.pcie.best_width or 0):
            findings.append(_idle_link(f"GPU{gpu.index}", gpu))
    addresses = {f"GPU{gpu.index}": gpu.address for gpu in host.gpus}
    for found in findings:
        yield cited(found, *evidence(used, found.reason, found.device, addresses.get(found.device or "")))


def _nic_firmware(machine: Machine) -> Iterator[Cited]:
    """One finding for each card, since all of its functions report the same firmware."""
    for log in machine.of("dmesg"):
        cards = {card_of(event.address): event.address for event in reversed(log.nic_events) if event.fault}
        for card, address in sorted(cards.items()):
            if found := firmware_failure(address, [e for e in log.nic_events if card_of(e.address) == card]):
                yield cited(found, *evidence([log], found.reason, address))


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
    for reading in machine.of("lspci"):
        gpus = tuple(gpu.replace(busy=gpu.address in busy) for gpu in reading.gpus)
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
            findings.append(
                finding(Reason.GPU_MISSING, message, severity=Severity.WARNING, action=RepairAction.INSPECT)
            )
        names = {gpu.switch: gpu_name(host, baseline, gpu.address, gpu) for gpu in gpus}
        beside = {nic.name: names.get(nic.switch) for nic in near}
        for found in findings:
            also = beside.get(found.device or "") if found.reason is Reason.ACS_ENABLED else None
            # lspci cannot tell a storage NIC from a compute NIC, so it cannot number the rails.
            yield cited(found.replace(rail=None), *evidence([reading], found.reason, found.device, also))


def _matrices(machine: Machine, hints: Hints) -> Iterator[Cited]:
    for output in machine.outputs:
        if matrix := output.matrix:
            for found in assess_matrix(matrix, hints.gpu, hints.nics):
                yield cited(found, *evidence([output], found.reason, found.device))
