"""The probe's two ways to hear from a switch: InfiniBand management queries, and LLDP frames.

Nothing here can change a switch. The queries are all of the method Get, and no frame is sent.
"""

import ctypes
import selectors
import socket
import struct
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Protocol

_TIMEOUT_MS, _TRIES = 500, 2
_DIRECTED_ROUTE, _PERFORMANCE = 0x81, 0x04
_BY_LID, _BY_PATH = 0, 1
_PORT_COUNTERS = 0x12
_BUFFER_BYTES = 1024

_LLDP = 0x88CC
_NEAREST_BRIDGE = bytes.fromhex("0180c200000e")
_SOL_PACKET, _ADD_MEMBERSHIP, _MULTICAST = 263, 1, 0
_MAX_FRAME_BYTES = 9216


class NotSent(OSError):
    """The query never left the node, for example because ib_umad is not loaded yet."""


class Fabric(Protocol):
    """The switches next to a machine. A query that gets no answer raises OSError."""

    def attribute(self, device: str, port: int, attribute: int, modifier: int = 0) -> bytes:
        """A subnet management attribute of this port's neighbour, by a directed route of one hop."""

    def port_counters(self, device: str, port: int, lid: int, switch_port: int) -> bytes:
        """The attribute PortCounters of a switch's port."""

    def listen(self, interfaces: Collection[str], seconds: float, hear: Callable[[str, bytes], bool]) -> None:
        """Give `hear` each interface's LLDP payloads, until it has returned True or the time is up."""


@cache
def _libibmad() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libibmad.so.5")
    except OSError as error:
        raise NotSent(error) from error
    pointer, number = ctypes.c_void_p, ctypes.c_int
    library.mad_rpc_open_port.restype = pointer
    library.mad_rpc_close_port.argtypes = [pointer]
    library.mad_rpc_set_retries.argtypes = [pointer, number]
    library.ib_resolve_portid_str_via.argtypes = [pointer, ctypes.c_char_p, number, pointer, pointer]
    for query in (library.smp_query_via, library.pma_query_via):
        query.restype, query.argtypes = pointer, [pointer, pointer, number, number, number, pointer]
    return library


@contextmanager
def _opened(device: str, port: int, management_class: int) -> Iterator[int]:
    library = _libibmad()
    handle = library.mad_rpc_open_port(device.encode(), port, (ctypes.c_int * 1)(management_class), 1)
    if not handle:
        raise NotSent(f"port {port} of {device} takes no management queries")
    try:
        library.mad_rpc_set_retries(handle, _TRIES)
        yield handle
    finally:
        library.mad_rpc_close_port(handle)


def _query(query: Callable[..., int | None], handle: int, address: str, kind: int, *arguments: int) -> bytes:
    target, reply = ctypes.create_string_buffer(_BUFFER_BYTES), ctypes.create_string_buffer(_BUFFER_BYTES)
    unresolved = _libibmad().ib_resolve_portid_str_via(target, address.encode(), kind, None, handle)
    if unresolved or not query(reply, target, *arguments, handle):
        raise OSError(f"no answer from {address}")
    return reply.raw[:64]


def _lldp_socket(interface: str, stack: ExitStack) -> socket.socket:
    """A socket for the interface's LLDP frames. Until it closes, the NIC lets their address through."""
    listener = stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, 0))
    listener.bind((interface, _LLDP))
    membership = struct.pack("iHH8s", socket.if_nametoindex(interface), _MULTICAST, 6, _NEAREST_BRIDGE)
    listener.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, membership)
    return listener


class LocalFabric:
    def attribute(self, device: str, port: int, attribute: int, modifier: int = 0) -> bytes:
        with _opened(device, port, _DIRECTED_ROUTE) as handle:
            query = _libibmad().smp_query_via
            return _query(query, handle, f"0,{port}", _BY_PATH, attribute, modifier, _TIMEOUT_MS)

    def port_counters(self, device: str, port: int, lid: int, switch_port: int) -> bytes:
        with _opened(device, port, _PERFORMANCE) as handle:
            query = _libibmad().pma_query_via
            return _query(query, handle, str(lid), _BY_LID, switch_port, _TIMEOUT_MS, _PORT_COUNTERS)

    def listen(self, interfaces: Collection[str], seconds: float, hear: Callable[[str, bytes], bool]) -> None:
        deadline = time.monotonic() + seconds
        with ExitStack() as stack, selectors.DefaultSelector() as waiting:
            for interface in interfaces:
                with suppress(OSError):  # A pod may have taken the interface.
                    listener = _lldp_socket(interface, stack)
                    waiting.register(listener, selectors.EVENT_READ, (interface, listener))
            while waiting.get_map() and (left := deadline - time.monotonic()) > 0:
                for ready, _ in waiting.select(left):
                    interface, listener = ready.data
                    with suppress(OSError):  # The link went down, and may come back in time.
                        if hear(interface, listener.recv(_MAX_FRAME_BYTES)):
                            waiting.unregister(listener)
