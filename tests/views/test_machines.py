"""`trainready machines`, and the timeline."""

import asyncio
from datetime import timedelta

import pytest

from tests.reconcile.fake_cluster import START
from tests.reconcile.repair.fleets import BAD, breaks, fleet, lemon, mended, xid
from tests.views.builders import status
from tests.views.fleets import Stored
from trainready.api.machine import Happening, MachineHistory, history_object
from trainready.checks.task import OperatorSettings
from trainready.controller.inventory import take_inventory
from trainready.findings import Reason
from trainready.kube.kinds import HISTORIES
from trainready.views.explain.explanation import explain
from trainready.views.explain.text import explain_lines
from trainready.views.machines import machines_lines, read_machines, timeline_lines


def history(name, failures, hours_ago=1, **fields):
    one = MachineHistory(node_name=name, node_uid=name, gpus=(f"GPU-{name}",))
    for _ in range(failures):
        time = START - timedelta(hours=hours_ago)
        one = one.noting(Happening.FAILED, time, reason=Reason.GPU_MISSING, message="[bold]\x1b[2J")
    return history_object(f"machine-{name}", one.replace(**fields))


class Cluster:
    histories = (
        history("once", 1),
        history("long-ago", 1, hours_ago=90),
        history("swapped", 9, node_uid=None),
        history("old", 4, node_name="new"),
        history("held", 3, recurring_since=START),
        history("deleted", 2),
        {"metadata": {"name": "damaged"}, "status": {"events": 1}},
    )

    async def serves(self, kind):
        return True

    async def items(self, kind):
        nodes = ({"metadata": {"uid": uid}} for uid in ("once", "long-ago", "old", "held"))
        for item in self.histories if kind == HISTORIES else nodes:
            yield item


@pytest.mark.exhaustive
def test_explain_shows_why_a_machine_is_held_and_what_was_asked_for():
    cluster = lemon()
    client = Stored(cluster=cluster)
    client.objects[HISTORIES] = {name: history_object(name, one) for name, one in cluster.histories.items()}

    details = asyncio.run(explain(client, BAD, None, OperatorSettings(), take_inventory))

    text = "\n".join(line.plain for line in explain_lines(details))
    assert "Replace for RecurringFailures: Requested" in text and "3 failures in 30 days" in text
    assert f"trainready release {BAD}" in text and "Not retested" not in text and "Void" not in text
    assert details.as_json()["machine"]["state"] == "Recurring"


def read(wanted=None):
    return asyncio.run(read_machines(Cluster(), wanted))


def test_the_worst_machines_that_are_still_in_the_fleet_come_first():
    assert [(one.node, one.state) for one in read()] == [
        ("held", "Recurring"),
        ("new", "Passed"),
        ("once", "Passed"),
        ("long-ago", "Passed"),
        ("swapped", "Gone"),
        ("deleted", "Gone"),
    ]
    *_, row, rest = (line.plain for line in machines_lines(read()[:2], 6, START))
    assert (
        " ".join(row.split()) == "new Passed 4 0 60m ago GPUMissing (4) old machine-old" and "4 more" in rest
    )


@pytest.mark.parametrize("wanted", ["new", "old", "GPU-old", "machine-old"])
def test_a_machine_is_found_by_any_of_its_names_and_its_text_stays_text(wanted):
    (machine,) = read(wanted)
    text = "\n".join(line.plain for line in timeline_lines(machine))
    assert "4 failures in 30 days" in text and "GPUMissing: [bold]" in text and "\x1b" not in text


@pytest.mark.exhaustive
def test_status_says_that_a_repair_is_requested_or_what_it_waits_for():
    cluster = breaks(fleet(nodes=6), xid(1)).wait(minutes=2)
    assert "Repair: gpu-0001: Reboot requested " in status(cluster)

    text = status(breaks(mended(cluster).wait(minutes=10), xid(2)).wait(minutes=2))
    assert "Repair: gpu-0002: Reboot waits (DailyLimit). spec.repair.maxNodes allows 1 machine a day" in text
