"""The programs that run on the host, all on loopback ports. Only the node is emulated."""

import secrets
import socket
from contextlib import ExitStack

from e2e.real_node.vm.qemu import NODE
from trainready.sim.cluster.credentials import kubeconfig, self_signed, write_private

CONTROLLERS = (
    "deployment,replicaset,job,endpointslice,garbagecollector,podgc,serviceaccount,root-ca-cert-publisher,"
    "clusterrole-aggregation,daemonset"
)


def free_ports(*names):
    with ExitStack() as stack:
        return {
            name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in names
        }


class ControlPlane:
    """The flags of each program, whose working directory must be the run's directory."""

    def __init__(self, directory, share):
        self._directory, self._share = directory, share
        self.ports = free_ports("api", "etcd", "peers", "dns", "kubelet", "ssh")
        self.certificate = directory / "serving/apiserver.crt"
        self._admin, self._node = secrets.token_hex(16), secrets.token_hex(16)
        client, key = self_signed()
        (share / "client.crt").write_text(client)
        write_private(directory / "client.key", key)
        users = f"{self._admin},admin,1,system:masters\n{self._node},system:node:{NODE},2,system:nodes\n"
        write_private(directory / "tokens.csv", users)

    def write_kubeconfigs(self):
        """Write the host's and the node's kubeconfigs, once the API server has made its certificate."""
        for place, host, token in (
            (self._directory, "127.0.0.1", self._admin),
            (self._share, "10.0.2.2", self._node),
        ):
            server = f"https://{host}:{self.ports['api']}"
            write_private(
                place / "kubeconfig", kubeconfig(server, self.certificate.read_text(), "e2e", token)
            )

    def etcd(self):
        clients, peers = (f"http://127.0.0.1:{self.ports[name]}" for name in ("etcd", "peers"))
        return f"""--data-dir=etcd --unsafe-no-fsync --logger=zap --log-level=error
            --listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers}
            --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}""".split()

    def api_server(self):
        return f"""--etcd-servers=http://127.0.0.1:{self.ports["etcd"]} --cert-dir=serving
            --bind-address=127.0.0.1 --secure-port={self.ports["api"]} --advertise-address=10.0.2.2
            --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24
            --token-auth-file=tokens.csv --authorization-mode=Node,RBAC --allow-privileged
            --service-account-issuer=https://kubernetes.default.svc
            --service-account-key-file=client.key --service-account-signing-key-file=client.key
            --enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement
            --disable-admission-plugins=TaintNodesByCondition --kubelet-preferred-address-types=ExternalIP
            --kubelet-client-certificate=share/client.crt --kubelet-client-key=client.key""".split()

    def scheduler(self):
        return ["--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false"]

    def controller_manager(self):
        return [*self.scheduler(), f"--controllers={CONTROLLERS}", f"--root-ca-file={self.certificate}"]

    def coredns(self):
        (self._directory / "Corefile").write_text(
            f".:{self.ports['dns']} {{\n bind 127.0.0.1\n errors\n"
            " kubernetes cluster.local {\n  kubeconfig kubeconfig trainready-sim\n }\n}\n"
        )
        return ["-conf", "Corefile"]
