"""Where the installable YAML lies, whether trainready runs from a wheel or from a checkout."""

from pathlib import Path


def shipped(name: str) -> Path:
    """The path of `crds`, `manifests` or `healthcheck.yaml`."""
    package = Path(__file__).parents[1]
    in_wheel = package / "shipped" / name
    return in_wheel if in_wheel.exists() else package.parents[1] / name
