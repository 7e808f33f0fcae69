"""The probe's command line. It prints facts and judges nothing: only the operator can compare like nodes."""

import argparse

import durationpy

from trainready.facts.cables import Asked
from trainready.facts.host import HostFacts
from trainready.facts.pod.probe import PodFacts
from trainready.probe.host import probe_host
from trainready.probe.machine import Machine
from trainready.probe.pod import probe_pod

_LONGEST_WAIT = 3600


def _seconds(text: str) -> float:
    try:
        seconds = float(durationpy.from_str(text).total_seconds())
    except (ValueError, OverflowError):
        seconds = -1
    if not 0 <= seconds <= _LONGEST_WAIT:
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration from 0s to 1h")
    return seconds


def _asked(text: str) -> Asked:
    try:
        return Asked.model_validate_json(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not the JSON that the operator passes") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="trainready probe", description="Print this node's facts as one line of JSON. It only reads."
    )
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--host", action="store_true", help="GPUs, NICs, PCI and the kubelet (the default)")
    view.add_argument("--pod", action="store_true", help="the devices and limits that this container has")
    option = parser.add_argument
    option("--root", default="/", metavar="DIR", help="where the host's files are mounted (%(default)s)")
    option("--window", type=_seconds, default="1s", metavar="TIME", help="how long to watch counters (1s)")
    option("--kubelet-root", default="/var/lib/kubelet", metavar="DIR", help="on the host (%(default)s)")
    option("--nvml-timeout", type=_seconds, default="20s", metavar="TIME", help="for the GPU driver (20s)")
    about = "ask each port for its switch, apart from those that the operator names in JSON"
    option("--discover", type=_asked, nargs="?", const="{}", metavar="JSON", help=about)
    return parser


def run(argv: list[str], machine: Machine) -> str:
    """The facts as one line of JSON. `argv` holds the words after `trainready probe`."""
    options = _parser().parse_args(argv)
    facts: HostFacts | PodFacts
    if options.pod:
        facts = probe_pod(machine, nvml_timeout=options.nvml_timeout)
    else:
        facts = probe_host(
            machine,
            root=options.root.rstrip("/"),
            window=options.window,
            kubelet_root=options.kubelet_root.rstrip("/"),
            nvml_timeout=options.nvml_timeout,
            asked=options.discover,
        )
    return facts.model_dump_json(exclude_defaults=True)
