"""What the cables cost a review of a large fleet that has no block labels.

    python -m benchmarks.fabric 5000

Each node has a simulated node's report, with the switches of its own block. One in 100 has a dead link.
"""

import argparse
import json
import time
import tracemalloc
from dataclasses import replace

from tests.reconcile.fake_cluster import gpu
from tests.topology.fleets import cluster
from trainready.api.report import ReportStatus
from trainready.api.storage import status_json
from trainready.facts.cables import Cables
from trainready.reconcile.fleet.review import review
from trainready.topology.leaves import cables_of, storing

PER_BLOCK = 16


def _moved(report: ReportStatus, block: int) -> str:
    """The report as the API would store it for a node of that block."""
    if report.cabling:
        text = cables_of(report).model_dump_json().replace('"id":"', f'"id":"{block}')
        report = storing(report, Cables.model_validate_json(text.replace("leaf-0", f"leaf-{block}")))
    return json.dumps(status_json(report))


def measure(nodes: int, profile: str, *, discover: bool) -> dict[str, object]:
    fault = {"kind": "link-down", "node": gpu(1), "rail": 2}
    fake = cluster(nodes=3, profile=profile, fabric={"discover": discover}).wait(seconds=0)
    fake.set_faults(fault)
    state = fake.run_again().state()
    models = [gpu(int(number % 100 == 1)) for number in range(nodes)]
    stored = {gpu(n): _moved(state.reports[model], n // PER_BLOCK) for n, model in enumerate(models)}
    fleet = {gpu(n): replace(state.nodes[model], name=gpu(n)) for n, model in enumerate(models)}
    state = replace(state, nodes=fleet, workloads=dict.fromkeys(fleet, ("team/train",)))

    tracemalloc.start()
    reports = {name: ReportStatus.model_validate_json(text) for name, text in stored.items()}
    reports = review(fake.spec, replace(state, reports=reports), reports, fake.now).reports
    mib = tracemalloc.get_traced_memory()[0] / 2**20
    tracemalloc.stop()

    state, times = replace(state, reports=reports), []
    for _ in range(5):
        started = time.process_time()
        review(fake.spec, state, reports, fake.now)
        times.append(time.process_time() - started)
    return {
        "profile": profile,
        "discover": discover,
        "blocks": len({report.block for report in reports.values()} - {None}),
        "review ms": round(1000 * min(times)),
        "reports MiB": round(mib, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int)
    nodes = parser.parse_args().nodes
    for profile in ("h100-ib", "b300-roce"):
        for discover in (False, True):
            print(json.dumps(measure(nodes, profile, discover=discover)), flush=True)


if __name__ == "__main__":
    main()
