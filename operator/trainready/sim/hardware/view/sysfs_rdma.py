"""The directories of one RDMA device and of its network interface."""

import errno
from collections.abc import Mapping

from trainready.sim.hardware.faults import Hardware
from trainready.sim.hardware.parts import PORTS_PER_PLANE, Nic
from trainready.sim.hardware.view.tree import Directory, Entry, Fails, Reader

GID_TABLE = 16
SMI_PLANES = 4
_NO_GID = ":".join(["0000"] * 8)
_RATES = {10: "1X QDR", 25: "1X EDR", 40: "4X QDR", 50: "1X HDR", 56: "4X FDR", 100: "4X EDR", 200: "4X HDR",
          400: "4X NDR", 800: "4X XDR", 1600: "8X XDR"}  # fmt: skip
_PLANE_RATES = {"Ethernet": {100: "1X NDR", 200: "2X NDR"}, "InfiniBand": {100: "1X NDR", 200: "1X XDR"}}

# Each counter's width in bits. They stick at their maximum.
_PORT_COUNTERS = {
    "local_link_integrity_errors": 4, "excessive_buffer_overrun_errors": 4, "link_downed": 8,
    "link_error_recovery": 8, "port_xmit_constraint_errors": 8, "port_rcv_constraint_errors": 8,
    "symbol_error": 16, "port_rcv_errors": 16, "port_rcv_remote_physical_errors": 16,
    "port_rcv_switch_relay_errors": 16, "port_xmit_discards": 16, "VL15_dropped": 16, "port_xmit_wait": 32,
    "port_xmit_data": 64, "port_rcv_data": 64, "port_xmit_packets": 64, "port_rcv_packets": 64,
}  # fmt: skip
_LOSS = dict.fromkeys(
    ("out_of_sequence", "packet_seq_err", "local_ack_timeout_err", "out_of_buffer", "roce_adp_retrans"), 32
)
_CONGESTION = dict.fromkeys(
    ("np_ecn_marked_roce_packets", "np_cnp_sent", "rp_cnp_handled", "rp_cnp_ignored"), 64
)
_EFA = dict.fromkeys(("rx_drops", "tx_bytes", "rx_bytes"), 64)
_HARDWARE_COUNTERS = {"InfiniBand": _LOSS, "Ethernet": _LOSS | _CONGESTION, "Unknown": _EFA}


def visible_netdev(reader: Reader, nic: Nic, plane: int = 0) -> str | None:
    container = reader.container
    if reader.in_host_network:
        return nic.members[plane] if nic.planes else container.host.netdev(nic)
    name = container.netdev(nic)
    return f"{name}p{plane}" if name and plane else name


def _counters(nic: Nic, widths: Mapping[str, int]) -> Entry:
    """A directory of counters, which exists only in the host's network namespace."""

    def counter(name: str, bits: int) -> Entry:
        if nic.role == "nvswitch" or (nic.firmware_error and not nic.recovered):
            return Fails(errno.EINVAL)
        return lambda reader: str(min(reader.container.host.counter(nic.name, name), 2**bits - 1))

    files = {name: counter(name, bits) for name, bits in widths.items()}
    return lambda reader: files if reader.in_host_network else None


def _rate(nic: Nic, planes: int = 0) -> str:
    """A port's `rate` file. A rate that no standard has is given the lanes of the next one up."""
    names = _RATES | (_PLANE_RATES[nic.link] if planes else {})
    gbps = nic.gbps / planes if planes and nic.smi else nic.gbps
    return f"{gbps:g} Gb/sec ({names[min((r for r in names if r >= gbps), default=max(names))]})"


def _port(nic: Nic, number: int, rate: str) -> Directory:
    plane = nic.ports.index(number) if number in nic.ports else None

    def by_state(up: str, down: str) -> Entry:
        return lambda reader: up if number in nic.live_ports and reader.container.host.active(nic) else down

    def table(column: int, unused: Entry) -> Entry:
        def entries(reader: Reader) -> Directory:
            netdev = None if plane is None else visible_netdev(reader, nic, plane)
            used = reader.container.host.gids(nic, netdev, plane or 0)
            return {
                str(i): (*used[i], netdev or unused)[column] if i in used else unused
                for i in range(GID_TABLE)
            }

        return entries

    invalid = Fails(errno.EINVAL)
    port: Directory = {
        "state": by_state("4: ACTIVE", "1: DOWN"),
        "phys_state": by_state("5: LinkUp", "2: Polling" if nic.link == "InfiniBand" else "3: Disabled"),
        "rate": by_state(rate, "10 Gb/sec (4X SDR)" if nic.link == "InfiniBand" else "40 Gb/sec (4X QDR)"),
        "link_layer": nic.link,
        "gids": table(0, _NO_GID),
        "gid_attrs": {"types": table(1, invalid), "ndevs": table(2, invalid)},
        "hw_counters": _counters(nic, _HARDWARE_COUNTERS[nic.link]),
    }
    if nic.link != "Unknown":
        port["counters"] = _counters(nic, _PORT_COUNTERS)
    return port


def rdma_device(hardware: Hardware, nic: Nic) -> Directory:
    # NICs with another job are often another model, with other firmware.
    firmware = hardware.profile.firmware if nic.rail is not None else "22.39.2048"
    if nic.old_firmware:
        firmware = f"{firmware.partition('.')[0]}.28.1010"
    numbers = range(1, max(1, nic.planes * PORTS_PER_PLANE) + 1)
    ports: Directory = {str(number): _port(nic, number, _rate(nic, nic.planes)) for number in numbers}
    files: Directory = {"fw_ver": firmware, "node_type": "1: CA", "ports": ports}
    files["node_guid"] = lambda reader: reader.container.host.guid(nic)
    if nic.link == "Unknown":
        return files | {"node_type": "7: unspecified"}
    return files | {"hca_type": f"MT{nic.card.device_id}", "board_id": nic.card.board}


def smi_device(hardware: Hardware, nic: Nic) -> Directory:
    """The subnet manager's device, with a port for each plane at that plane's rate. It carries no data."""
    port = _port(nic, 1, _rate(nic, SMI_PLANES)) | {"hw_counters": None}
    return rdma_device(hardware, nic) | {"ports": {str(plane + 1): port for plane in range(SMI_PLANES)}}


def _link_state(nic: Nic, links: int) -> Directory:
    return {
        "mtu": "2044" if nic.link != "Ethernet" else "1500" if nic.rail is None else "4220",
        "operstate": "up" if links else "down",
        "carrier": str(int(links > 0)),
        "speed": str(nic.gbps * 1000 * links or -1),
    }


def interface(nic: Nic, member: int = 0) -> Directory:
    """The network interface of one PCI function."""
    up = nic.member_up(member)
    files = _link_state(nic, int(up)) | {"dev_port": "0"}
    files["carrier_changes"] = lambda reader: str(
        2 * reader.container.host.counter(nic.name, "link_down_events_phy") + up
    )
    if nic.link == "Ethernet" and not nic.physical:
        priorities: Directory = {str(priority): str(int(nic.dcqcn)) for priority in range(8)}
        files["ecn"] = {"roce_np": {"enable": priorities}, "roce_rp": {"enable": priorities}}
    if nic.bonded:
        files["bonding_slave"] = {"mii_status": "up" if up else "down", "state": "active" if up else "backup"}
    return files


def upper_interface(nic: Nic) -> Directory:
    """A bond, or a pod's interface on a bond or a plane. A bond's speed is the sum of its live members."""
    return _link_state(nic, sum(map(nic.member_up, range(len(nic.members)))) if nic.bonded else int(nic.up))


def bonding(nic: Nic) -> Directory:
    return {
        "slaves": " ".join(nic.members),
        "mode": "802.3ad 4",
        "xmit_hash_policy": "layer3+4 1",
        "mii_status": "up" if nic.up else "down",
    }
