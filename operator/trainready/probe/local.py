"""The machine that this process runs on."""

import array
import fcntl
import os
import socket as sockets
import struct
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from trainready.probe.fabric import LocalFabric

_MAX_FILE_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 14
_MAX_LOG_RECORDS = 500_000
_GRPC_TIMEOUT = 5.0
_GRPC_MAX_REPLY = 16 << 20

_SIOCETHTOOL = 0x8946
_GSTRINGS, _GSTATS, _GSSET_INFO = 0x1B, 0x1D, 0x37
_STATISTICS_SET = 1
_NAME_BYTES = 32
_IFREQ_BYTES = 40


def _open_kernel_log() -> int:
    return os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)


def _unread_records(descriptor: int) -> Iterator[bytes]:
    for _ in range(_MAX_LOG_RECORDS):
        try:
            record = os.read(descriptor, 8192)
        except BrokenPipeError:
            continue  # The ring overwrote the next record. Reading resumes at the oldest.
        except BlockingIOError:
            return
        if not record:
            return
        yield record


class LocalMachine:
    environ: Mapping[str, str] = os.environ

    def read(self, path: str) -> bytes:
        # The watcher reads dozens of files each second, and a buffered file costs three times as much.
        descriptor, content = os.open(path, os.O_RDONLY), b""
        try:
            while len(content) < _MAX_FILE_BYTES and (more := os.read(descriptor, _CHUNK_BYTES)):
                content += more
        finally:
            os.close(descriptor)
        return content

    def list(self, path: str) -> list[str]:
        return [entry.name for entry in os.scandir(path)]

    def resolve(self, path: str) -> str:
        return os.path.realpath(path, strict=True)

    def open_device(self, path: str) -> None:
        os.close(os.open(path, os.O_RDWR | os.O_NONBLOCK))

    def filesystem_bytes(self, path: str) -> int:
        status = os.statvfs(path)
        return status.f_blocks * status.f_frsize

    def kernel_log(self) -> bytes:
        descriptor = _open_kernel_log()
        try:
            return b"".join(_unread_records(descriptor))
        finally:
            os.close(descriptor)

    def follow_kernel_log(self) -> Callable[[], Iterable[bytes]]:
        return partial(_unread_records, _open_kernel_log())

    def ethtool_statistics(self, interface: str) -> dict[str, int]:
        with sockets.socket(sockets.AF_INET, sockets.SOCK_DGRAM) as handle:

            def ask(header: bytes, room: int) -> bytes:
                buffer = array.array("B", header + bytes(room))
                request = struct.pack("16sP", os.fsencode(interface), buffer.buffer_info()[0])
                fcntl.ioctl(handle, _SIOCETHTOOL, request.ljust(_IFREQ_BYTES, b"\0"))
                return buffer.tobytes()

            sets = ask(struct.pack("=IIQ", _GSSET_INFO, 0, 1 << _STATISTICS_SET), 4)
            supported, count = struct.unpack_from("=QI", sets, 8)
            if not supported or not count:
                return {}
            # The kernel ignores the size that it is given, and the count grows if queues are added meanwhile.
            room = count * 2 + 16384
            names = ask(struct.pack("=III", _GSTRINGS, _STATISTICS_SET, count), room * _NAME_BYTES)
            values = ask(struct.pack("=II", _GSTATS, count), room * 8)
        if not struct.unpack_from("=I", names, 8)[0] == struct.unpack_from("=I", values, 4)[0] == count:
            raise OSError(f"the statistics of {interface} changed while they were read")
        labels = struct.unpack_from(f"{_NAME_BYTES}s" * count, names, 12)
        numbers = struct.unpack_from(f"={count}Q", values, 8)
        return {
            label.partition(b"\0")[0].decode(errors="replace"): number
            for label, number in zip(labels, numbers, strict=True)
        }

    def grpc(self, socket: str, method: str) -> bytes:
        Path(socket).stat()  # Spares the import where there is no kubelet.
        import grpc

        options = [
            ("grpc.max_receive_message_length", _GRPC_MAX_REPLY),
            ("grpc.default_authority", "localhost"),
        ]
        try:
            with grpc.insecure_channel(f"unix:{socket}", options) as channel:
                call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
                return call(b"", timeout=_GRPC_TIMEOUT)
        except grpc.RpcError as error:
            raise OSError(f"{method} failed: {error}") from error

    def nvml(self) -> Any:
        try:
            import pynvml
        except ImportError as error:
            raise OSError("nvidia-ml-py is not installed") from error
        return pynvml

    def fabric(self) -> LocalFabric:
        return LocalFabric()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
