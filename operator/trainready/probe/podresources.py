"""The devices of running pods, from the kubelet's pod-resources API.

Five fields of one reply do not justify generated stubs, so the protobuf wire format is decoded here.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from trainready.facts.host import MAX_PODS, RunningPod
from trainready.facts.resources import is_gpu, is_rdma
from trainready.probe.machine import Machine

_LIST = "/v1.PodResourcesLister/List"
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}

Message = dict[int, list[Any]]


def read_pods(machine: Machine, socket: str) -> tuple[RunningPod, ...] | None:
    try:
        pods = [_pod(_decode(pod)) for pod in _decode(machine.grpc(socket, _LIST))[1]]
    except (OSError, ValueError, IndexError, TypeError, AttributeError):
        return None
    return tuple(pod for pod in pods if pod)[:MAX_PODS]


def _pod(pod: Message) -> RunningPod | None:
    devices = [_decode(device) for container in pod[3] for device in _decode(container)[2]]
    gpu_numa = _numa(devices, is_gpu)
    if gpu_numa == ():
        return None
    name = f"{pod[2][-1].decode()}/{pod[1][-1].decode()}"
    return RunningPod(name=name, gpu_numa=gpu_numa, nic_numa=_numa(devices, is_rdma))


def _numa(devices: list[Message], wanted: Callable[[str], bool]) -> tuple[int, ...] | None:
    found: set[int] = set()
    for device in devices:
        if device[1] and wanted(device[1][-1].decode()):
            nodes = [node for topology in device[3] for node in _decode(topology)[1]]
            if not nodes:
                return None
            # Zero is proto3's default, so NUMA node 0 is an empty message.
            found.update((_decode(node)[1] or [0])[-1] for node in nodes)
    return tuple(sorted(found)) if all(node < 2**63 for node in found) else None


def _decode(data: bytes) -> Message:
    fields: Message = defaultdict(list)
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        if tag & 7 == _VARINT:
            value, at = _varint(data, at)
            fields[tag >> 3].append(value)
            continue
        size, at = _varint(data, at) if tag & 7 == _DELIMITED else (_FIXED_SIZES.get(tag & 7, -1), at)
        if not 0 <= size <= len(data) - at:
            raise ValueError("not a protobuf message")
        fields[tag >> 3].append(data[at : at + size])
        at += size
    return fields


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for position in range(10):
        value |= (data[at + position] & 0x7F) << 7 * position
        if data[at + position] < 0x80:
            return value, at + position + 1
    raise ValueError("not a varint")
