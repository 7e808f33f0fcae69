"""A real Kubernetes control plane over simulated kubelets, GPUs and fabric."""


class SimError(Exception):
    """The simulator cannot do what was asked. The message says what to change."""
