"""The kubelet's effective settings, from its command line and files rather than through `nodes/proxy`."""

import posixpath
from typing import Any

from trainready.facts.host import Kubelet
from trainready.probe.files import Files

# Field, flag, key in the file, and default.
_SETTINGS = (
    ("topology_policy", "topology-manager-policy", "topologyManagerPolicy", "none"),
    ("topology_scope", "topology-manager-scope", "topologyManagerScope", "container"),
    ("cpu_policy", "cpu-manager-policy", "cpuManagerPolicy", "none"),
    ("memory_policy", "memory-manager-policy", "memoryManagerPolicy", "None"),
)


def read_kubelet(host: Files, kubelet_root: str) -> Kubelet | None:
    proc = Files(host.machine)
    pid, flags = _process(proc)
    config = _config(proc, pid, flags) if pid else None
    if config is None and "config-dir" not in flags:
        config = _load(host, f"{kubelet_root}/config.yaml")
    settings = {
        field: flags.get(flag) or (None if config is None else str(config.get(key) or default))
        for field, flag, key, default in _SETTINGS
    }
    return Kubelet(**settings) if any(settings.values()) else None


def _process(proc: Files) -> tuple[str | None, dict[str, str]]:
    for pid in sorted(filter(str.isdecimal, proc.names("/proc") or ()), key=int):
        if proc.text(f"/proc/{pid}/comm") == "kubelet" and (line := proc.text(f"/proc/{pid}/cmdline")):
            words = line.split("\0")
            flags = {}
            for word, following in zip(words, [*words[1:], ""], strict=True):
                if word.startswith("--"):
                    name, equals, value = word[2:].partition("=")
                    flags[name] = value if equals else following
            return pid, flags
    return None, {}


def _config(proc: Files, pid: str, flags: dict[str, str]) -> dict[str, Any] | None:
    """The file and its drop-ins, merged. One that cannot be read might override anything."""

    def inside(path: str) -> str:
        return f"/proc/{pid}/root{path}" if posixpath.isabs(path) else f"/proc/{pid}/cwd/{path}"

    paths = [inside(flags["config"])] if flags.get("config") else []
    if directory := flags.get("config-dir"):
        names = proc.names(inside(directory))
        if names is None:
            return None
        paths += [f"{inside(directory)}/{name}" for name in names if name.endswith(".conf")]
    merged: dict[str, Any] = {}
    for path in paths:
        if (part := _load(proc, path)) is None:
            return None
        merged |= part
    return merged


def _load(files: Files, path: str) -> dict[str, Any] | None:
    text = files.text(path)
    if text is None:
        return None
    import yaml

    try:
        loaded = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (yaml.YAMLError, ValueError, RecursionError):
        return None
    return loaded if isinstance(loaded, dict) else None
