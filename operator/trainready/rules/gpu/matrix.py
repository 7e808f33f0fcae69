"""What `nvidia-smi topo -m` shows of NVLink, and of each GPU's way to a NIC."""

from collections.abc import Iterator

from trainready.facts.catalog import linked_gpu
from trainready.facts.pci import NEAR, remoteness
from trainready.facts.reading import Matrix
from trainready.findings import Finding, Reason, RepairAction, Severity, finding
from trainready.rules.common import amounts, listed
from trainready.rules.network.rails import commonest

_SWITCHED_LINKS = 6
"""Fewer links between two GPUs mean a mesh, in which pairs differ by design."""


def assess_matrix(matrix: Matrix, gpu_model: str | None, nics: int | None) -> list[Finding]:
    return [*_nvlink(matrix, gpu_model), *_alignment(matrix, nics)]


def _nvlink(matrix: Matrix, gpu_model: str | None) -> Iterator[Finding]:
    counts = {
        gpu: [int(cell[2:]) if cell.startswith("NV") else 0 for cell in row.values()]
        for gpu, row in matrix.links.items()
        if row
    }
    usual = commonest(count for row in counts.values() for count in row) or 0
    model = linked_gpu(gpu_model)
    expected = model.nvlinks if model else usual if usual >= _SWITCHED_LINKS and len(counts) > 2 else 0
    if short := sorted((max(row), gpu) for gpu, row in counts.items() if max(row) < expected):
        links, gpu = short[0]
        yield finding(
            Reason.NVLINK_DOWN,
            f"{listed([f'GPU{gpu}' for _, gpu in short], 8)}: {links} of {expected} NVLinks are in use.",
            device=f"GPU{gpu}",
            **amounts(links, expected, "link"),
        )
    elif expected and all(len(row) == 6 for row in counts.values()):
        message = "7 GPUs are listed, and no NVLink baseboard has seven. A container may have been given 7."
        yield finding(Reason.GPU_MISSING, message, severity=Severity.WARNING, action=RepairAction.INSPECT)


def _alignment(matrix: Matrix, nics: int | None) -> Iterator[Finding]:
    """GPUs with no NIC nearby. They fail only if each should have one, as VMs and Grace show none."""
    best = {gpu: min(paths, key=remoteness) for gpu, paths in matrix.nic_paths.items() if paths}
    far = sorted((gpu for gpu in best if best[gpu] not in NEAR), key=lambda gpu: -remoteness(best[gpu]))
    if not far:
        return
    message = f"{listed([f'GPU{gpu}' for gpu in far], 8)}: no NIC on the same PCIe switch; "
    message += f"the nearest to GPU{far[0]} is at {best[far[0]]}."
    details = {"device": f"GPU{far[0]}", "observed": best[far[0]], "expected": "PIX or PXB"}
    if len(far) < len(best) <= (nics or 0):
        yield finding(Reason.NIC_MISALIGNED, message, **details)
    else:
        yield finding(
            Reason.NIC_MISALIGNED,
            f"{message} That may be how the node is built, or what a VM shows.",
            severity=Severity.WARNING,
            fix="Compare with a like node's host: `ssh OTHER-NODE nvidia-smi topo -m`. "
            f"If each GPU should have a NIC, pass --nics {len(best)}.",
            **details,
        )
