"""`nvidia-smi -q`, `nvlink -s`, `nvlink -e` and `topo -m`."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from trainready.facts.bounded import MAX_GPUS
from trainready.facts.gpus import nvlink_fabric
from trainready.facts.host import Gpu
from trainready.facts.pci import Hop, pci_address, remoteness
from trainready.findings import Reason, one_line
from trainready.parsers.lines import whole
from trainready.parsers.reading import Lines, Matrix, Reading, Sample, Sign, cite

_ADDRESS = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d"
_GPU = re.compile(rf"GPU ({_ADDRESS})$")
_LOST = re.compile(rf"Unable to determine the device handle for (?:GPU|gpu) ?(?:\d{{1,2}}: )?({_ADDRESS})")
CLOCK_BITS = {
    "Idle": 0x1,
    "Applications Clocks Setting": 0x2,
    "SW Power Cap": 0x4,
    "HW Slowdown": 0x8,
    "Sync Boost": 0x10,
    "SW Thermal Slowdown": 0x20,
    "HW Thermal Slowdown": 0x40,
    "HW Power Brake Slowdown": 0x80,
    "Display Clock Setting": 0x100,
}
NO_DRIVER = ("NVIDIA-SMI has failed", "Failed to initialize NVML")
_GIGATRANSFERS = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0}
_BUSY_PERCENT = 50
_MEMORY_REPAIRS = ("Remapped Rows", "Retired Pages")


@dataclass
class _Listed:
    """One GPU of `nvidia-smi -q`."""

    index: int
    fields: dict[str, Any]
    reasons: list[str] = field(default_factory=list)
    link: dict[str, int] = field(default_factory=dict)
    unknown: bool = False
    celsius: int | None = None

    def read(self, reading: Reading, section: str, key: str, value: str, number: int, line: str) -> None:
        name, count = f"GPU{self.index}", whole(value.removesuffix("x").removesuffix("%").strip())
        shows: Reason | None = None
        if "Unknown Error" in value or "GPU is lost" in value or "requires reset" in value:
            self.unknown, shows = True, Reason.GPU_MISSING
            self.fields["lost"] = self.fields.get("lost") or "lost" in value
        elif key == "Product Name":
            self.fields["model"] = value
        elif key in CLOCK_BITS and value in ("Active", "Not Active"):
            bit = CLOCK_BITS[key] * (value == "Active")
            self.fields["clock_events"] = self.fields.get("clock_events", 0) | bit
            self.reasons += [key] * bool(bit)
            shows = Reason.GPU_THROTTLED if bit & 0xE8 else None
        elif count and (
            (section == "Volatile" and "Uncorrectable" in key)
            or (section, key) == ("Volatile Double Bit", "Total")
        ):
            self.fields["uncorrected_ecc"] = min(self.fields.get("uncorrected_ecc", 0) + count, 2**63)
            shows = Reason.GPU_HARDWARE_ERROR
        elif value == "Yes" and section in _MEMORY_REPAIRS and key.startswith(("Pending", "Remapping")):
            self.fields["remap_pending" if key.startswith("Pending") else "remap_failed"] = True
            shows = Reason.GPU_HARDWARE_ERROR
        elif count and section in ("PCIe Generation", "Link Width") and key in ("Max", "Current"):
            self.link[f"{section} {key}"] = count
            if key == "Current" and count < self.link.get(f"{section} Max", 0):
                shows = Reason.PCIE_DEGRADED
        elif count is not None and section == "Utilization" and key in ("Gpu", "GPU"):
            self.fields["busy"] = count >= _BUSY_PERCENT
        elif key == "GPU Current Temp":
            self.celsius = whole(value.removesuffix("C").strip())
        elif key == "GPU Slowdown Temp":
            limit = whole(value.removesuffix("C").strip())
            if limit and (self.celsius or 0) >= limit and "clock_events" not in self.fields:
                what = f"{name} is at {self.celsius} C, and slows down from {limit} C"
                sign = Sign(Reason.GPU_THROTTLED, name, what, "nvidia-smi -q", cite(number, line))
                reading.signs.append(sign)
        elif key == "Virtualization Mode" and value in ("None", "Pass-Through", "VGPU"):
            reading.virtual = value != "None"
        elif (key, value) == ("Reset Required", "Yes") or (
            key == "GPU Recovery Action" and value not in ("None", "N/A")
        ):
            what, command = f"The driver asks for a reset of {name}", "sudo dmesg | grep -i xid"
            reading.signs.append(Sign(Reason.GPU_HARDWARE_ERROR, name, what, command, cite(number, line)))
        elif (section, key) == ("Fabric", "State") and value in ("Not Started", "In Progress"):
            what, command = (
                f"{name} has not joined the NVLink fabric",
                "systemctl status nvidia-fabricmanager",
            )
            reading.signs.append(Sign(Reason.NVLINK_DOWN, name, what, command, cite(number, line)))
        if shows:
            reading.note(name, shows, number, line)

    def gpu(self) -> Gpu:
        speed, best = (
            _GIGATRANSFERS.get(self.link.get(f"PCIe Generation {k}", 0)) for k in ("Current", "Max")
        )
        width, widest = (min(self.link.get(f"Link Width {k}", 0), 32) for k in ("Current", "Max"))
        hop = Hop(speed=speed, width=width, best_speed=best, best_width=widest) if speed and width else None
        return Gpu(index=self.index, pcie=hop, **self.fields)


def _loose_sign(number: int, line: str) -> Sign | None:
    """A line that names no GPU: the tool's own failure, or what grep left of its output."""
    key, _, value = (part.strip() for part in line.partition(":"))
    if line.startswith(NO_DRIVER):
        what, command = "nvidia-smi cannot reach the driver", "sudo dmesg | grep -i nvrm"
        return Sign(Reason.GPU_MISSING, None, what, command, cite(number, line))
    if value == "Active" and CLOCK_BITS.get(key, 0) & 0xE8:
        return Sign(Reason.GPU_THROTTLED, None, f"A GPU reports {key}", "nvidia-smi -q", cite(number, line))
    return None


def parse_query(lines: Lines, command: str = "") -> list[Reading]:
    """A line without a colon opens a section. Indentation is ignored, since pasting loses it."""
    found: list[tuple[Reading, list[_Listed]]] = []
    section, driver = "", None
    loose = Reading("nvidia-smi -q", 0, {"gpus": None})
    for number, raw in lines:
        line = raw.strip()
        key, colon, value = (part.strip() for part in line.partition(":"))
        if head := _GPU.match(line) or _LOST.match(line):
            address = pci_address(head[1])
            listed = found[-1][1] if found else []
            if not found or len(listed) >= MAX_GPUS or any(g.fields["address"] == address for g in listed):
                found.append((Reading("nvidia-smi -q", number, {"driver": driver}), listed := []))
            found[-1][0].note(f"GPU{len(listed)}", None, number, line)
            lost = head.re is _LOST
            listed.append(_Listed(len(listed), {"address": address, "lost": lost}, unknown=lost))
        elif key == "Driver Version":
            driver = one_line(value, 64)
        elif not found and not loose.signs and (sign := _loose_sign(number, line)):
            loose.line, loose.signs = number, [sign]
        elif line and not colon:
            volatile = section.startswith("Volatile") and line in ("Single Bit", "Double Bit")
            section = f"Volatile {line}" if volatile else line
        elif found and colon:
            found[-1][1][-1].read(found[-1][0], section, key, value, number, line)
    for reading, listed in found:
        reading.gpus = [gpu.gpu() for gpu in listed]
        reasons = defaultdict(list)
        for gpu in listed:
            for reason in gpu.reasons:
                reasons[reason].append(gpu.index)
        reading.facts |= {
            "gpus": len(listed),
            "gpu": next((gpu.model for gpu in reading.gpus if gpu.model), None),
            "active_clock_reasons": dict(reasons),
            "remap_pending": [gpu.index for gpu in reading.gpus if gpu.remap_pending],
            "unknown_error": [gpu.index for gpu in listed if gpu.unknown],
        }
        if all(gpu.clock_events is None and not gpu.lost for gpu in reading.gpus):
            what, where = "The output does not say what holds the clocks down", reading.lines["GPU0", None]
            reading.signs.append(Sign(Reason.NOT_MEASURED, None, what, "nvidia-smi -q", where))
        for gpu in listed:
            if gpu.unknown and not gpu.fields["lost"]:
                name = f"GPU{gpu.index}"
                what, where = f"The driver cannot read {name}", reading.lines[name, Reason.GPU_MISSING]
                reading.signs.append(
                    Sign(Reason.GPU_HARDWARE_ERROR, name, what, "sudo dmesg | grep -i xid", where)
                )
    return [loose] * bool(loose.signs) + [reading for reading, _ in found]


_NVLINK_GPU = re.compile(r"GPU (\d{1,2}): (.{1,80}?) \(UUID: ([\w-]{1,64})")
_LINK = re.compile(r"Link (\d{1,2}): (?:(\d{1,4}(?:\.\d{1,6})?) GB/s|<inactive>|([\w ]{1,48}): (\d{1,19})$)")
_NVLINK_COUNTERS = {
    "Replay Errors": "replay",
    "Recovery Errors": "recovery",
    "Link recovery successful events": "recovery",
    "Link recovery failed events": "recovery",
    "Local link integrity Errors": "recovery",
    **dict.fromkeys(
        ("CRC Errors", "Data CRC Errors", "FLIT CRC Errors", "Rx Errors", "Symbol Errors"), "crc"
    ),
}


@dataclass
class _Linked:
    model: str
    sample: Sample
    rates: list[float] = field(default_factory=list)
    inactive: list[int] = field(default_factory=list)
    dead: bool = False


def parse_nvlink(lines: Lines, command: str = "") -> list[Reading]:
    found: list[tuple[Reading, dict[int, _Linked]]] = []
    gpu: _Linked | None = None
    for number, raw in lines:
        line = raw.strip()
        if head := _NVLINK_GPU.match(line):
            index = int(head[1])
            if not found or index in found[-1][1] or len(found[-1][1]) >= MAX_GPUS:
                found.append((Reading("nvidia-smi nvlink", number), {}))
            gpu = found[-1][1][index] = _Linked(head[2], Sample(f"GPU{index}", number, head[3]))
            found[-1][0].note(gpu.sample.device, None, number, line)
        elif gpu and "all links are inactive" in line.lower():
            gpu.dead = True
            found[-1][0].note(gpu.sample.device, Reason.NVLINK_DOWN, number, line)
        elif gpu and (link := _LINK.match(line)):
            if link[2]:
                gpu.rates.append(float(link[2]))
            elif not link[3]:
                gpu.inactive.append(int(link[1]))
                found[-1][0].note(gpu.sample.device, Reason.NVLINK_DOWN, number, line)
            elif link[3] in _NVLINK_COUNTERS:
                gpu.sample.add(_NVLINK_COUNTERS[link[3]], int(link[4]), number, line)
    for reading, gpus in found:
        _finish_nvlink(reading, gpus)
    return [reading for reading, _ in found if reading.gpus or reading.samples]


def _finish_nvlink(reading: Reading, gpus: dict[int, _Linked]) -> None:
    most = max(len(gpu.rates) for gpu in gpus.values())
    for position, (index, gpu) in enumerate(gpus.items(), 1):
        fabric = nvlink_fabric(gpu.model)
        # Some drivers leave a dead link out. The last GPU's list may merely have been cut off.
        unlisted = max(most, fabric.links if fabric else 0) - len(gpu.rates)
        down = max(len(gpu.inactive), unlisted if position < len(gpus) or gpu.dead else 0, gpu.dead)
        if gpu.rates or gpu.inactive or gpu.dead:
            reading.gpus.append(
                Gpu(index=index, model=gpu.model, nvlinks_up=len(gpu.rates), nvlinks_down=down)
            )
        reading.samples += [gpu.sample] * bool(gpu.sample.counters)
    reading.facts = {
        "gpus": len(gpus),
        "active_links": sum(len(gpu.rates) for gpu in gpus.values()),
        "link_gb_per_s": min((rate for gpu in gpus.values() for rate in gpu.rates), default=None),
        "inactive_links": [[index, link] for index, gpu in gpus.items() for link in gpu.inactive],
        "all_inactive": any(gpu.dead for gpu in gpus.values()),
        "errors": {sample.device: sample.counters for sample in reading.samples},
    }


_STRAY_COLOUR = re.compile(r"(?:\^\[|␛|\ufffd)?\[\d{1,2}m")
_COLUMN = re.compile(r"GPU\d{1,2}|NIC\d{1,2}|[a-z][a-zA-Z0-9]{1,15}(?:_[a-z]{1,8})?_?\d{1,3}", re.ASCII)
_CELL = re.compile(r"\s*(NV\d{1,2}|PIX|PXB|PHB|NODE|SYS|SOC|C2C|X)")
_LEGEND = re.compile(r"(NIC\d{1,2}): ([\w.-]{1,64})$")


def _cells(text: str) -> list[str]:
    """A wrapping terminal may have glued cells together."""
    cells, at = [], 0
    while cell := _CELL.match(text, at):
        cells.append("SYS" if cell[1] == "SOC" else cell[1])
        at = cell.end()
    return cells


def parse_topology(lines: Lines, command: str = "") -> list[Reading]:
    found: list[tuple[Reading, list[str], dict[str, list[str]], dict[str, str]]] = []
    for number, raw in lines:
        line = _STRAY_COLOUR.sub("", raw).strip()
        name = line.split(None, 1)[0] if line else ""
        cells = _cells(line[len(name) :])
        header = name == "GPU0" and not cells and ("Affinity" in line or "GPU1" in line)
        if header or (name == "GPU0" and cells and (not found or name in found[-1][2])):
            columns = _COLUMN.findall(line.partition("CPU")[0]) if header else []
            found.append((Reading("nvidia-smi topo", number), columns, {}, {}))
        if found and cells and len(found[-1][2]) < 256:
            found[-1][2][name] = cells
            found[-1][0].note(name, None, number, line)
        elif found and (legend := _LEGEND.match(line)):
            found[-1][3][legend[1]] = legend[2]
    return [table[0] for table in found if _finish_topology(*table)]


def _finish_topology(
    reading: Reading, columns: list[str], rows: dict[str, list[str]], legend: dict[str, str]
) -> bool:
    gpus = {int(name[3:]): cells for name, cells in rows.items() if re.fullmatch(r"GPU[0-9]{1,2}", name)}
    count = sum(name.startswith("GPU") for name in columns) or len(gpus)
    nic_rows = {name: cells for name, cells in rows.items() if not name.startswith("GPU")}
    nics = max(
        [name for name in columns if not name.startswith("GPU")], list(nic_rows), list(legend), key=len
    )
    links = {i: {j: cell for j, cell in enumerate(cells[:count]) if j != i} for i, cells in gpus.items()}
    paths = {i: cells[count:] for i, cells in gpus.items() if len(cells) >= count + len(nics) > count}
    best = [min(row, key=remoteness) for row in paths.values()] if len(paths) == count or not nics else None
    if best is None and len(nic_rows) == len(nics) and all(len(row) >= count for row in nic_rows.values()):
        # The matrix is symmetric, so the NICs' rows make up for columns that were lost.
        paths = {i: [cells[i] for cells in nic_rows.values()] for i in gpus if i < count}
    reading.matrix = Matrix(links, paths)
    reading.facts = {
        "gpus": count,
        "nics": [legend.get(name, name) for name in nics],
        "gpu_links": sorted({cell for row in links.values() for cell in row.values()} - {"X"}),
        "best_nic_path": best,
    }
    return bool(gpus)
