"""What following jobs and comparing their traffic costs the operator at 5,000 nodes."""

import time
import tracemalloc
from datetime import UTC, datetime

from tests.reconcile.fake_jobs import exited, pod
from trainready.api.report import ReportStatus, Traffic
from trainready.facts.workload.members import member_of
from trainready.reconcile.jobs import JobLedger
from trainready.rules.network.traffic import job_traffic, odd_rails

NODES = 5000


def measure(title: str, pods_per_job: int, gpus: int) -> None:
    now, per_node = datetime.now(UTC), 8 // gpus
    pods = [
        pod(f"train-{n}-x7k2p", f"gpu-{n // per_node}", {"job-name": f"train-{n // pods_per_job}"}, now, gpus)
        for n in range(NODES * per_node)
    ]
    traffic = Traffic(time=now, mbps=(100_000,) * 8)
    reports = {f"gpu-{n}": ReportStatus(gpus=8, traffic=traffic) for n in range(NODES)}
    ledger = JobLedger()
    tracemalloc.start()
    for body in pods:
        ledger.observe(None, member_of(body), now)
    running = ledger.jobs(now).running
    memory = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()

    began = time.process_time()
    odd = [rail for one in running.values() for rail in odd_rails(job_traffic(one, reports), reports)]
    compared = time.process_time()
    for body in pods[:pods_per_job]:
        ledger.observe(member_of(body), member_of(exited(body, now)), now)
    suspects = ledger.jobs(now).failures
    failed = time.process_time()
    print(
        f"{title}: {memory / 2**20:.1f} MiB; comparing traffic {compared - began:.2f} s ({len(odd)} odd); "
        f"one job's failure {failed - compared:.2f} s ({len(suspects)} suspects)"
    )


if __name__ == "__main__":
    measure("625 jobs of 8 nodes", 8, 8)
    measure("one job of 5,000 nodes", NODES, 8)
    measure("40,000 jobs of one GPU", 1, 1)
