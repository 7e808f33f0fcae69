"""etcd, kube-apiserver, kube-scheduler and kube-controller-manager on free loopback ports."""

import asyncio
import json
import os
import secrets
import socket
import time
from pathlib import Path

from trainready.kube import ApiError, Client
from trainready.sim import SimError
from trainready.sim.cluster.credentials import kubeconfig, self_signed, write_private
from trainready.sim.processes import Children

START_SECONDS = 180
MAX_QUICK_EXITS = 5
CONTROLLERS = (
    "job,daemonset,garbagecollector,serviceaccount,root-ca-cert-publisher,namespace,resource-claim-controller,podgc,"
    "ttl-after-finished,clusterrole-aggregation,resourcequota,taint-eviction-controller"
)
CONTROLLER_FLAGS = ("--secure-port=0", "--leader-elect=false", "--kube-api-qps=1000", "--kube-api-burst=2000")
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "users": ["simulator", "system:apiserver"]}, {"level": "Metadata"}],
}


def _reserve_port() -> socket.socket:
    """A socket that keeps a free port from being given out, while a server can still listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class ControlPlane:
    def __init__(self, programs: Path, directory: Path, state: Path, children: Children) -> None:
        self._programs, self._directory, self._state, self._children = programs, directory, state, children
        self._reserved = [_reserve_port() for _ in range(3)]
        self._port, self._etcd_port, self._peer_port = (held.getsockname()[1] for held in self._reserved)
        self._certificate, key = self_signed()
        self.certificate_file, self.key_file = state / "tls.crt", state / "tls.key"
        self.own_kubeconfig = state / "simulator.kubeconfig"
        self.admin_token, own_token = secrets.token_hex(16), secrets.token_hex(16)
        write_private(self.certificate_file, self._certificate)
        write_private(self.key_file, key)
        write_private(
            state / "tokens.csv",
            f"{self.admin_token},admin,admin,system:masters\n{own_token},simulator,simulator,system:masters\n",
        )
        write_private(self.own_kubeconfig, self.kubeconfig("simulator", own_token))

    def close(self) -> None:
        for holder in self._reserved:
            holder.close()

    def kubeconfig(self, user: str, token: str, namespace: str = "default") -> str:
        return kubeconfig(f"https://127.0.0.1:{self._port}", self._certificate, user, token, namespace)

    async def etcd(self) -> None:
        clients, peers = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{self._peer_port}"
        await self._keep_running(
            "etcd",
            f"--data-dir={self._state / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
            "--heartbeat-interval=50",
            "--election-timeout=250",
            "--snapshot-count=10000",
            f"--quota-backend-bytes={8 << 30}",
            "--logger=zap",
            "--log-level=error",
        )

    async def api_server(self, audit: bool) -> None:
        flags = []
        if audit:
            policy = self._state / "audit.json"
            policy.write_text(json.dumps(AUDIT_POLICY))
            log = self._directory / "audit.log"
            log.unlink(missing_ok=True)
            flags = [f"--audit-policy-file={policy}", f"--audit-log-path={log}", "--audit-log-maxsize=10000"]
        await self._etcd_listens()
        await self._keep_running(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--permit-address-sharing",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--tls-cert-file={self.certificate_file}",
            f"--tls-private-key-file={self.key_file}",
            f"--token-auth-file={self._state / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.key_file}",
            f"--service-account-signing-key-file={self.key_file}",
            "--allow-privileged",
            # Nodes register as Ready, and no lifecycle controller runs to lift this plugin's taint.
            "--disable-admission-plugins=TaintNodesByCondition",
            "--enable-priority-and-fairness=false",
            "--max-requests-inflight=2000",
            "--max-mutating-requests-inflight=2000",
            "--kubelet-preferred-address-types=InternalIP",
            "--profiling=false",
            *flags,
        )

    async def scheduler(self) -> None:
        await self._run_controller("kube-scheduler")

    async def controller_manager(self) -> None:
        await self._run_controller("kube-controller-manager", f"--controllers={CONTROLLERS}")

    async def _run_controller(self, program: str, *flags: str) -> None:
        await self._keep_running(program, f"--kubeconfig={self.own_kubeconfig}", *CONTROLLER_FLAGS, *flags)

    async def _etcd_listens(self) -> None:
        """Wait for etcd, since the API server backs off for a second when its first connection is refused."""
        while True:
            with socket.socket() as attempt:
                if attempt.connect_ex(("127.0.0.1", self._etcd_port)) == 0:
                    return
            await asyncio.sleep(0.02)

    async def ready(self, client: Client) -> None:
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                await client.request("GET", "/readyz")
            except ValueError:  # Only success is answered with text that is not JSON.
                return
            except ApiError as error:
                if time.monotonic() > deadline:
                    raise SimError(f"the API server did not start; see {self._directory}/logs") from error
            await asyncio.sleep(0.1)

    async def _keep_running(self, program: str, *flags: str) -> None:
        log = self._directory / "logs" / f"{program}.log"
        log.write_bytes(b"")
        # The environment is clean, since etcd reads ETCD_* and Go reads proxy settings. GOGC saves CPU time.
        environment = {"GOGC": "200", "PATH": os.defpath, "ETCD_UNSUPPORTED_ARCH": "arm64"}
        argv, quick_exits = [str(self._programs / program), *flags], 0
        while quick_exits < MAX_QUICK_EXITS:
            started = time.monotonic()
            try:
                with log.open("ab") as output:
                    process = await self._children.start(argv, stdout=output, env=environment)
            except OSError as error:
                raise SimError(f"cannot run {program}: {error}. Delete {self._programs.parent}") from error
            write_private(self._directory / f"{program}.pid", f"{process.pid}\n")
            failed = await process.wait() > 0
            quick_exits = quick_exits + 1 if failed and time.monotonic() - started < 60 else 0
            await asyncio.sleep(0.2)
        last = log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise SimError(f"{program} keeps exiting: {last} (from {log})")
