"""The one adapter to the Kubernetes API. Objects are plain dictionaries."""

from trainready.kube.client import ApiError, Client, Json, NoCluster, connect
from trainready.kube.kinds import Kind
from trainready.kube.mirror import Mirror

__all__ = ["ApiError", "Client", "Json", "Kind", "Mirror", "NoCluster", "connect"]
