"""All that the probe asks of the machine it runs on. Every method raises OSError when it cannot answer."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from trainready.probe.fabric import Fabric


class Machine(Protocol):
    """A machine as the probe's container sees it. Paths are absolute."""

    environ: Mapping[str, str]

    def read(self, path: str) -> bytes:
        """A file's content, following links."""

    def list(self, path: str) -> list[str]:
        """The names in a directory, following links."""

    def resolve(self, path: str) -> str:
        """The path with every link resolved. It must exist."""

    def open_device(self, path: str) -> None:
        """Open a device node for reading and writing, and close it again."""

    def filesystem_bytes(self, path: str) -> int:
        """The size of the filesystem that holds `path`."""

    def kernel_log(self) -> bytes:
        """The records now in /dev/kmsg, in its format: `priority,sequence,microseconds,flags;text`."""

    def follow_kernel_log(self) -> Callable[[], Iterable[bytes]]:
        """A reader of /dev/kmsg that stays open. Each call gives the records that no earlier one gave."""

    def ethtool_statistics(self, interface: str) -> dict[str, int]:
        """What `ethtool -S` would print."""

    def grpc(self, socket: str, method: str) -> bytes:
        """The encoded reply to an empty request on a Unix socket."""

    def nvml(self) -> Any:
        """The pynvml module, not yet initialised."""

    def fabric(self) -> Fabric:
        """The switches next to it."""

    def sleep(self, seconds: float) -> None: ...
