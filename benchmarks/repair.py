"""What machines' histories cost the operator, and how often RecurringFailures holds a sound machine.

    python -m benchmarks.repair [--nodes 5000] [--machine-years 200000]

The reports are copies of one from a small in-memory run, and the histories are read from JSON.
"""

import argparse
import json
import time
import tracemalloc
from dataclasses import replace
from datetime import timedelta
from random import Random

from tests.reconcile.fake_cluster import START, gpu, settled
from trainready.api.machine import MAX_EVENTS, MAX_MACHINES, Happening, MachineHistory, history_object
from trainready.findings import Reason
from trainready.reconcile.fleet.sync import sync_status
from trainready.reconcile.repair.recurring import why_recurring

FAILURES_A_DAY = 6.5 / 1000
"""For one node, in the less reliable of the two clusters in arxiv.org/abs/2410.21680."""
TRIES = 5


def share_held(years):
    """The share of machines that are held within a year, if their failures are independent."""
    rng, history, held = Random(0), MachineHistory(node_name="n"), 0
    for _ in range(years):
        history, days = history.with_events(()), -30.0
        while (days := days + rng.expovariate(FAILURES_A_DAY)) < 365:
            now = START + timedelta(days=days)
            history = history.noting(Happening.FAILED, now)
            if days >= 0 and why_recurring(history, now):
                held += 1
                break
    return held / years


def gpus_of(number):
    return tuple(f"GPU-{number:08x}-0000-0000-0000-{index:012x}" for index in range(8))


def stored_history(number, events):
    """Every other machine has left the fleet, so that each report is compared with those."""
    gone = number % 2
    history = MachineHistory(
        gpus=gpus_of(number + gone * 10**6), node_name=gpu(number), node_uid=f"{gone}-{number}"
    )
    for index in range(events):
        message = f"GPU{index} of {gpu(number)} reports XID 79 (the GPU has fallen off the bus)."
        history = history.noting(Happening.FAILED, START, reason=Reason.GPU_HARDWARE_ERROR, message=message)
    return json.dumps(history_object("", history)["status"])


def costs(size):
    cluster = settled(4)
    node, report = cluster.nodes[gpu(0)], cluster.reports[gpu(0)]
    state = replace(
        cluster.state(),
        nodes={gpu(n): replace(node, name=gpu(n), uid=f"0-{n}") for n in range(size)},
        reports={gpu(n): report.replace(node_uid=f"0-{n}", gpu_ids=gpus_of(n)) for n in range(size)},
    )
    print("| Histories | Events in each | Memory | A review of the fleet |\n|---|---|---|---|")
    for count, events in ((0, 0), (MAX_MACHINES, 4), (MAX_MACHINES, MAX_EVENTS)):
        texts = [stored_history(number, events) for number in range(min(count, size))]
        tracemalloc.start()
        histories = {
            f"m{index}": MachineHistory.model_validate_json(text) for index, text in enumerate(texts)
        }
        memory = tracemalloc.get_traced_memory()[0] / 2**20
        tracemalloc.stop()
        times = []
        for _ in range(TRIES):
            started = time.process_time()
            sync_status(cluster.spec, replace(state, histories=histories), cluster.status, {}, cluster.now)
            times.append(time.process_time() - started)
        print(f"| {len(histories):,} | {events} | {memory:.0f} MiB | {min(times):.2f} s |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--machine-years", type=int, default=200_000)
    arguments = parser.parse_args()
    costs(arguments.nodes)
    print(f"\nSound machines held in a year: {share_held(arguments.machine_years):.2%}")
