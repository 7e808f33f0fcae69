"""Healthy nodes, with the ports that fool health checkers."""

from tests.probe.machine import EMPTY_GID, IB, PCI, RAILS, FakeGpu, FakeMachine, config_space

COUNTERS = {"symbol_error": 40, "link_downed": 2, "port_rcv_errors": 14, "port_rcv_packets": 10**11}


def gpu_address(gpu: int) -> str:
    return f"0000:{gpu + 1:x}3:00.0"


def nic_address(gpu: int, nth: int = 0) -> str:
    return f"0000:{gpu + 1:x}{4 + nth:x}:00.0"


def port(name: str) -> str:
    return f"{IB}/{name}/ports/1"


class Node(FakeMachine):
    """Eight GPUs, each behind a switch of its own with its compute NICs. A VM may have flat PCI."""

    def __init__(self, *, roce: bool = False, flat: bool = False, nics_per_gpu: int = 1) -> None:
        super().__init__()
        self.roce, self.flat = roce, flat
        self.rails = RAILS if nics_per_gpu == 1 else tuple(f"rdma{i}" for i in range(8 * nics_per_gpu))
        for gpu in range(8):
            self.function(self.behind(gpu, 0, gpu_address(gpu)), gpu // 4, "0x030200", "0x10de", "0x2330")
            self.write(f"{PCI}/{gpu_address(gpu)}/current_link_speed", "2.5 GT/s PCIe")
            self.gpus.append(FakeGpu(gpu_address(gpu)))
        for rail, name in enumerate(self.rails):
            gpu, nth = divmod(rail, nics_per_gpu)
            self.nic(name, self.behind(gpu, 1 + nth, nic_address(gpu, nth)), gpu // 4)
        self.nic("mlx5_1", ["pci0000:0a", "0000:0a:01.0", "0000:0b:00.0"], 0, gbps=200)
        self.nic("mlx5_2", ["pci0000:0a", "0000:0a:01.0", "0000:0b:00.1"], 0, gbps=100, ethernet=True)
        self.nic("mlx5_8", ["pci0000:ea", "0000:ea:01.0", "0000:eb:00.0"], 1)
        self.take_down("mlx5_8", "3: Disabled")
        self.write(
            "/proc/net/route", "Iface Destination\nif_mlx5_2 00000000 0100000A 0003 0 0 100 00000000 0 0 0"
        )
        self.write("/proc/cpuinfo", "flags\t\t: fpu vme" + " hypervisor" * flat)
        self.boot("first", 1000)
        for numa in range(2):
            self.write(f"/sys/devices/system/node/node{numa}/cpulist", f"{numa * 48}-{numa * 48 + 47}")
        self.policy("best-effort")
        self.write("/proc/self/limits", "Max locked memory         8388608              8388608    bytes")
        self.run_as()
        self.grant(*self.rails)

    def behind(self, gpu: int, nth: int, address: str) -> list[str]:
        if self.flat:
            return ["pci0000:00", address]
        bus = f"0000:{gpu + 1:x}"
        return [f"pci{bus}0", f"{bus}0:01.0", f"{bus}1:00.0", f"{bus}2:{nth:02x}.0", address]

    def function(self, path: list[str], numa: int, kind: str, vendor: str, device: str) -> str:
        for depth in range(2, len(path) + 1):
            directory = "/sys/devices/" + "/".join(path[:depth])
            values = (kind, vendor, device) if depth == len(path) else ("0x060400", "0x1000", "0xc030")
            self.write_all(directory, **dict(zip(("class", "vendor", "device"), values, strict=True)))
            self.write_all(directory, numa_node=numa, config=config_space(0))
            for which in ("current", "max"):
                self.write_all(
                    directory, **{f"{which}_link_speed": "32.0 GT/s PCIe", f"{which}_link_width": 16}
                )
            self.write(f"{directory}/iommu_group/type", "identity")
            self.link(f"{PCI}/{path[depth - 1]}", directory)
        return directory

    def nic(
        self,
        name: str,
        path: list[str],
        numa: int,
        gbps: int = 400,
        ethernet: bool = False,
        model: str = "0x1021",
    ) -> None:
        ethernet = ethernet or self.roce
        device = self.function(path, numa, "0x020700", "0x15b3", model)
        self.write(f"{device}/infiniband/{name}/fw_ver", "28.41.1000")
        self.link(f"{IB}/{name}", f"{device}/infiniband/{name}")
        self.link(f"{IB}/{name}/device", device)
        layer = "Ethernet" if ethernet else "InfiniBand"
        self.write_all(port(name), state="4: ACTIVE", phys_state="5: LinkUp", link_layer=layer)
        self.write(f"{port(name)}/rate", f"{gbps} Gb/sec (4X NDR)")
        self.write_all(f"{port(name)}/counters", **COUNTERS)
        self.write(f"{device}/net/if_{name}/mtu", 9000)
        self.link(f"/sys/class/net/if_{name}", f"{device}/net/if_{name}")
        if not ethernet:
            return
        self.write_all(f"{port(name)}/hw_counters", np_ecn_marked_roce_packets=10**6, rp_cnp_handled=10**6)
        self.statistics[f"if_{name}"] = {"rx_prio3_pause_duration": 400_000, "rx_pause_ctrl_phy": 50_000}
        for half in ("roce_np", "roce_rp"):
            self.write(f"/sys/class/net/if_{name}/ecn/{half}/enable/3", 1)
        gids = 2 * ["fe80" + ":0000" * 6 + ":0001"] + 2 * ["0000:" * 5 + "ffff:0a00:0001"] + [EMPTY_GID]
        for index, gid in enumerate(gids):
            self.write(f"{port(name)}/gids/{index}", gid)
            kind = None if gid == EMPTY_GID else ("IB/RoCE v1", "RoCE v2")[index % 2]
            self.write(f"{port(name)}/gid_attrs/types/{index}", kind)

    def add_functions(self) -> list[str]:
        """Two virtual functions on each compute NIC. Returns the first of each."""
        for name in self.rails:
            parent = self.resolve(f"{IB}/{name}/device")
            path = parent.split("/")[3:]
            for nth in (2, 3):
                numa = int(self.read(f"{parent}/numa_node"))
                self.nic(f"{name}v{nth}", [*path[:-1], f"{path[-1][:-1]}{nth}"], numa, model="0x101e")
                self.link(f"{IB}/{name}v{nth}/device/physfn", parent)
        return [f"{name}v2" for name in self.rails]

    def take_down(self, name: str, physical: str = "2: Polling") -> None:
        self.write_all(port(name), state="1: DOWN", phys_state=physical, rate="10 Gb/sec (4X SDR)")

    def unplug(self, name: str) -> None:
        self.remove(f"{PCI}/{self.resolve(f'{IB}/{name}/device').rpartition('/')[2]}")
        self.remove(f"{IB}/{name}")

    def unplug_gpu(self, gpu: int) -> None:
        self.remove(f"{PCI}/{self.gpus.pop(gpu).address}")

    def move_far(self, rail: int) -> None:
        self.unplug(self.rails[rail])
        self.nic(self.rails[rail], ["pci0000:f0", "0000:f0:01.0", nic_address(rail)], 1 - rail // 4)

    def xid(self, gpu: int, code: int, seconds: int = 900) -> None:
        self.log.append(
            f"4,9,{seconds * 10**6},-;NVRM: Xid (PCI:{gpu_address(gpu)[:-2]}): {code}, pid=7, name=x"
        )

    def boot(self, boot_id: str, uptime: float) -> None:
        self.write("/proc/sys/kernel/random/boot_id", boot_id)
        self.write("/proc/uptime", f"{uptime} 1.0")

    def policy(self, policy: str) -> None:
        self.write("/var/lib/kubelet/config.yaml", f"topologyManagerPolicy: {policy}")

    def run_as(self, uid: int = 0, cpus: str = "0-95") -> None:
        capabilities = 0 if uid else 0xA80465FB
        lines = f"Uid:\t{uid}\t{uid}\t{uid}\nCapEff:\t{capabilities:016x}\nCpus_allowed_list:\t{cpus}"
        self.write("/proc/self/status", lines)

    def grant(self, *names: str) -> None:
        """The RDMA devices that the pod has."""
        self.remove("/dev/infiniband")
        for number, name in enumerate(names):
            self.write(f"/dev/infiniband/uverbs{number}", b"")
            self.write(f"/sys/class/infiniband_verbs/uverbs{number}/ibdev", name)
