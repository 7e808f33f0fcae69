"""`status` and `explain`, from stored objects to lines."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.reconcile.fake_cluster import KEYS, gpu
from tests.views.builders import printed
from tests.views.fleets import (
    BUSY,
    HEALTHY,
    SLOW_LINK,
    SLOW_NIC,
    Stored,
    collector,
    fake,
    large,
    nasty_reports,
)
from trainready.api.names import LEASE, RELEASED_ANNOTATION
from trainready.api.spec import Fabric
from trainready.api.status import GroupedFinding, Stage
from trainready.api.storage import status_json
from trainready.checks.registry import task_of
from trainready.checks.task import OperatorSettings
from trainready.controller.inventory import take_inventory
from trainready.findings import REASONS, Reason, Scope, fix_of
from trainready.kube import ApiError
from trainready.kube.kinds import CHECKS, LEASES, NODES, PODS
from trainready.views import terminal
from trainready.views.check import NoAnswer
from trainready.views.explain import explanation
from trainready.views.explain.text import explain_lines
from trainready.views.reading import read_checks, read_fleets
from trainready.views.status_text import status_lines
from trainready.views.words import ranges


def explain(node, client=None, check=None, inventory=take_inventory):
    return asyncio.run(explanation.explain(client or Stored(), node, check, OperatorSettings(), inventory))


def fleet_in(client):
    async def read():
        return (await read_fleets(client, await read_checks(client, None), KEYS))[0].fleet()

    return asyncio.run(read())


def with_finding(node, **changes):
    report = fake().reports[node]
    return Stored({node: status_json(report.replace(findings=(report.findings[0].replace(**changes),)))})


@pytest.mark.parametrize(
    ("names", "limit", "text"),
    [
        (["a-10", "a-9", "b"], None, "a-9, a-10, b"),
        ([gpu(n) for n in (3, 1, 2, 7)], None, "gpu-[0001-0003], gpu-0007"),
        (["a1", "b2", "c3"], None, "a1, b2, c3"),
        ([gpu(n) for n in (1, 3, 5, 6, 7)], 2, "gpu-0001, gpu-0003 and 3 more"),
    ],
)
def test_ranges(names, limit, text):
    assert ranges(names, limit) == text


def test_status_names_each_cause_and_maps_the_fleet():
    text = printed(status_lines(collector().fleet()))
    assert text.startswith("check: Ready. 5 of 8 nodes healthy")
    assert "6 of 8 nodes tested within 24h; 2 tainted" in text
    assert "\nFleet  . healthy  u untested  X unhealthy\n" in text
    assert "block-0  ...X  3/4\n  block-1  .X.u  2/4" in text
    assert f"{SLOW_LINK}: mlx5_4 on rail 2 runs at 100Gb/s" in text
    assert f"Fix: {REASONS[Reason.LINK_SPEED_LOW].fix.replace('DEVICE', 'mlx5_4')}\n" in text
    assert "overdue" not in text and "on some nodes" not in text


def test_status_doubts_an_answer_whose_next_run_never_came():
    text = printed(status_lines(collector(later=timedelta(days=3)).fleet()))
    assert "overdue" in text and "0 of 8 nodes tested" in text


@pytest.mark.parametrize(("minutes", "doubted"), [(1, False), (5, True)])
def test_status_doubts_the_answer_of_a_silent_operator(minutes, doubted):
    client, renewed = Stored(), datetime.now(UTC) - timedelta(minutes=minutes)
    client.objects[LEASES] = {LEASE: {"spec": {"renewTime": renewed.isoformat()}}}
    assert ("no sign of life for 5m" in printed(status_lines(fleet_in(client)))) == doubted


def test_a_retest_does_not_pass_for_a_run_over_the_fleet():
    fleet = collector().fleet()
    text = printed(status_lines(fleet.replace(last_full_run_time=fleet.time - timedelta(hours=5))))
    assert "on some nodes" in text and "Full run  began 5h ago" in text


def test_a_release_shows_with_its_reason():
    client = Stored({SLOW_LINK: status_json(fake().reports[SLOW_LINK].replace(overruled=("LinkSpeedLow/",)))})
    node = client.objects[NODES][SLOW_LINK]
    node["spec"]["taints"], node["metadata"]["annotations"] = [], {RELEASED_ANNOTATION: "then ticket 42"}
    assert "1 node, 0 tainted, 1 released by hand" in printed(status_lines(fleet_in(client)))
    assert "Released  then ticket 42" in printed(explain_lines(explain(SLOW_LINK, client)))


@pytest.mark.parametrize("device", [None, "mlx5_0,mlx5_1", "x; reboot", "$(reboot)", "--help"])
def test_only_one_plain_device_goes_into_a_fixs_command(device):
    assert "-d DEVICE" in fix_of(fake().reports[SLOW_LINK].findings[0].replace(device=device))


def test_status_of_5000_nodes_fits_one_tall_screen():
    fleet = large().fleet()
    text = printed(status_lines(fleet), force_terminal=True, color_system=None)
    assert len(text.splitlines()) < 70 and max(map(len, text.splitlines())) <= 80
    assert "LinkSpeedLow (Failure, Node): 50 nodes, 50 tainted" in text
    assert "297 more blocks: 4,660 healthy, 84 unhealthy" in text


def test_sections_are_limited_but_findings_name_every_node():
    collected = large(600, lambda number: SLOW_LINK)
    assert len(collected.node_details()) == 500 and len(collected.fleet().findings[0].nodes) == 600


def test_text_from_the_cluster_stays_text():
    collected = collector(nasty_reports())
    details = explain(SLOW_NIC).replace(**dict(collected.node_details()[1]))
    for lines in (status_lines(collected.fleet()), explain_lines(details)):
        text = printed(lines, force_terminal=True, color_system=None, width=500)
        assert "[bold red]:fire:" in text and not {"\x1b", "\u202e"} & set(text)


@pytest.mark.parametrize(("no_color", "escapes"), [("", True), ("1", False)])
def test_no_color(monkeypatch, capsys, no_color, escapes):
    for name, value in {"NO_COLOR": no_color, "TTY_COMPATIBLE": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    terminal.show(terminal.console(), status_lines(collector().fleet()))
    assert ("\x1b" in capsys.readouterr().out) == escapes


def test_explain_shows_the_trials_that_blame_a_node():
    details = explain(SLOW_NIC)
    assert [layer.outcome for layer in details.checklist] == ["Passed"] * 8 + ["Failed", "Not measured"]
    pairs = [test for test in details.trials if test.purpose == "Pair"]
    assert len({test.partners for test in pairs}) > 2 and {test.outcome for test in pairs} == {"Slow"}
    assert ranges(test.partners[0] for test in pairs) in details.reasoning[0]
    assert [(port.nic, port.bus_bandwidth) for port in details.ports if port.reasons] == [("mlx5_9", 23.5)]
    assert "rail 5 reached 24GB/s, and 7 other rails 47GB/s or more" in details.reasoning[1]
    assert details.checklist[8].expected.startswith(">= ")
    assert "via NET/IB/0/GDRDMA" in printed(explain_lines(details))


def test_a_fabric_finding_says_how_many_nodes_share_it():
    place = {"reason": Reason.RAIL_SLOW, "scope": Scope.FABRIC, "block": "block-1", "rail": 5}
    client = with_finding(SLOW_NIC, **place)
    grouped = GroupedFinding(**place, severity="Failure", message="", fix="", count=4)
    client.objects[CHECKS]["check"]["status"]["findings"] = [grouped.as_json()]
    assert explain(SLOW_NIC, client).reasoning[0].startswith("4 nodes in block-1 have this finding")


def test_a_gpus_finding_marks_its_line():
    client = with_finding(SLOW_LINK, reason=Reason.GPU_HARDWARE_ERROR, device="GPU6", rail=None)
    assert [port.gpu for port in explain(SLOW_LINK, client).ports if port.reasons] == [6]


def test_layers_that_were_not_tested_do_not_pass():
    assert [layer.outcome for layer in explain(BUSY).checklist] == ["Passed"] * 4 + ["Not measured"] * 6
    links = explain(SLOW_LINK).checklist[3]
    assert (links.outcome, links.seen, links.expected) == ("Failed", "mlx5_4: 100Gb/s", "400Gb/s")
    expired = collector(later=timedelta(days=2)).node_details()[1]
    assert [layer.outcome for layer in expired.checklist][:9] == ["Expired"] * 8 + ["Failed"]


@pytest.mark.parametrize("reason", [reason for reason, defaults in REASONS.items() if defaults.area])
def test_every_reason_of_an_area_has_one_layer(reason):
    report = fake().reports[SLOW_LINK]
    (details,) = collector(
        {SLOW_LINK: report.replace(findings=(report.findings[0].replace(reason=reason),))}
    ).node_details()
    assert [layer.reasons for layer in details.checklist if layer.outcome == "Failed"] == [(reason,)]


def test_a_ring_across_blocks_has_the_lower_floor_of_an_oversubscribed_fabric():
    trials = collector(fabric=Fabric(uplink_percent=50)).node_details()[1].trials
    assert max(one.floor for one in trials) == pytest.approx(2 * trials[0].floor, abs=0.2)


@pytest.mark.parametrize(
    ("client", "node", "kinds", "argument"),
    [
        (Stored, SLOW_LINK, ["Pod"], "--host"),
        (lambda: with_finding(SLOW_LINK, stage=Stage.POD_PROBE), SLOW_LINK, ["Pod"], "--pod"),
        (Stored, SLOW_NIC, ["MPIJob"], "rail/5 slow"),
        (lambda: with_finding(SLOW_NIC, stage=Stage.COUNTERS), SLOW_NIC, ["MPIJob", "Pod"], "3m"),
        (lambda: with_finding(SLOW_NIC, reason=Reason.GDR_OFF), SLOW_NIC, ["MPIJob"], f"{SLOW_NIC} always"),
        (lambda: Stored(spec={"nccl": {"queueName": "gated"}}), BUSY, ["MPIJob"], f"loopback/{BUSY} always"),
    ],
)
def test_the_manifest_repeats_the_test_that_failed_and_is_not_the_operators(client, node, kinds, argument):
    text = explain(node, client()).repeat.as_yaml()
    objects = list(yaml.safe_load_all(text))
    assert [body["kind"] for body in objects] == kinds and argument in text
    assert all(task_of(body["metadata"]) is None for body in objects)
    assert not any(word in text for word in ("trainready.io/check", "ownerReferences", "queue-name"))


def test_the_manifest_quotes_what_kubectl_would_take_for_a_number_or_a_boolean():
    env = [{"name": "NCCL_A", "value": "y"}, {"name": "NCCL_B", "value": "1e3"}]
    text = explain(SLOW_NIC, Stored(spec={"nccl": {"env": env}})).repeat.as_yaml()
    assert 'value: "y"' in text and 'value: "1e3"' in text


def test_a_probe_by_hand_runs_the_operators_image():
    client = Stored()
    container = {"image": "mirror/trainready:9", "command": ["trainready", "operator"]}
    client.objects[PODS] = {"operator": {"spec": {"containers": [container]}}}
    (pod,) = explain(SLOW_LINK, client).repeat.objects
    assert pod["spec"]["containers"][0]["image"] == "mirror/trainready:9"


def test_explain_does_without_the_manifest_when_it_may_not_look_around():
    async def forbidden(*arguments):
        raise ApiError(403, "daemonsets.apps is forbidden")

    text = printed(explain_lines(explain(SLOW_NIC, inventory=forbidden)))
    assert "Fix:" in text and "No manifest to repeat the test: daemonsets.apps is forbidden" in text


def test_explain_reads_little_of_a_large_fleet():
    healthy = status_json(fake().reports[HEALTHY])
    client = Stored({gpu(number): healthy for number in range(8, 5000)})
    assert explain(SLOW_NIC, client).fails and client.reads < 100


def test_a_report_that_cannot_be_read_is_unknown_and_hides_no_other():
    fleet = fleet_in(Stored({HEALTHY: {"verdict": "Splendid"}}))
    assert (fleet.counts.unknown, fleet.counts.unhealthy) == (1, 2)
    assert "cannot be read: verdict" in fleet.findings[-1].message


def test_what_is_missing_is_named():
    empty, bare = Stored(), Stored()
    empty.objects[CHECKS].clear()
    del bare.objects[CHECKS]
    for arguments, cause in (
        (("absent",), "no node 'absent'"),
        ((HEALTHY, None, "typo"), "no TrainingHealthCheck 'typo'; the cluster has check"),
        ((HEALTHY, empty), "`trainready init` writes one"),
        ((HEALTHY, bare), "is trainready installed"),
    ):
        with pytest.raises(NoAnswer, match=cause):
            explain(*arguments)
