"""How this operator process is set up."""

from dataclasses import dataclass, field

from trainready.api.names import NAMESPACE, TaintKeys


@dataclass(frozen=True)
class Settings:
    kubeconfig: str | None = None
    context: str | None = None
    namespace: str = NAMESPACE
    image: str | None = None
    """For the probes. Unset, the operator's own."""
    pod_name: str | None = None
    taints: TaintKeys = field(default_factory=TaintKeys)
    lease_seconds: int = 15
    bind_address: str = "0.0.0.0"
    health_port: int | None = None
    metrics_port: int | None = None
