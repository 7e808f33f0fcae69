"""What `explain` and `report` give a provider: the machine's numbers, one node's page, and CSV."""

import asyncio
import csv
import io
import json
from functools import cache
from importlib import import_module

import pytest
from typer.testing import CliRunner

from tests.reconcile.fake_cluster import FakeCluster, gpu
from tests.reconcile.pod_output import machines_of
from tests.views.builders import details, explained, page_text
from tests.views.fleets import Stored
from trainready.api.storage import status_json
from trainready.cli import app
from trainready.kube.kinds import NODES
from trainready.views.collector import MAX_UNHEALTHY_SECTIONS
from trainready.views.sheet import as_text

LOST, UNPLUGGED, SLOW, NO_NIC, HEALTHY = map(gpu, range(5))
PROVIDER_ID = "aws:///us-east-1a/i-0123456789abcdef0"


@cache
def broken():
    """Parts fail after they were seen whole. Tests must not change it."""
    cluster = FakeCluster(10, profile="h100-ib").wait(seconds=30)
    cluster.change(LOST, provider_id=PROVIDER_ID)
    cluster.set_faults(
        {"kind": "xid", "node": LOST, "gpu": 5},
        {"kind": "gpu-missing", "node": UNPLUGGED, "gpu": 2},
        {"kind": "link-speed", "node": SLOW, "rail": 6},
        {"kind": "nic-missing", "node": NO_NIC, "rail": 1},
    )
    cluster.run_again()
    return cluster


def whole(name):
    """The simulator's own machine, without faults."""
    return machines_of(broken().fleet | {"faults": []}).hosts[name]


def gpu_numbers(name, index):
    host = whole(name)
    part = host.hardware.gpus[index]
    return part.slot.address, host.gpu_uuid(part), host.gpu_serial(part)


def nic_numbers(name, rail):
    host = whole(name)
    nic = host.hardware.profile.rails[rail]
    return nic.slot.address, "0x" + host.guid(nic).replace(":", "")


def stored(reports=None):
    client = Stored(reports, cluster=broken())
    client.objects[NODES][LOST]["spec"]["providerID"] = PROVIDER_ID
    return client


@pytest.fixture
def report(monkeypatch):
    def run(*arguments, client=None):
        def with_cluster(kubeconfig, context, work):
            return asyncio.run(work(client or stored()))

        monkeypatch.setattr(import_module("trainready.cli.report"), "with_cluster", with_cluster)
        return CliRunner().invoke(app, ["report", "check", *map(str, arguments)], catch_exceptions=False)

    return run


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize(
    ("name", "label", "numbers", "position"),
    [
        (LOST, "GPU5", gpu_numbers, 5),
        (UNPLUGGED, "GPU2 (missing)", gpu_numbers, 2),
        (SLOW, "mlx5_10", nic_numbers, 6),
        (NO_NIC, "mlx5_3 (missing)", nic_numbers, 1),
    ],
)
def test_the_failed_part_is_named_by_its_numbers_everywhere(name, label, numbers, position, report):
    expected = numbers(name, position)
    (part,) = (part for part in details(broken(), name).identity.parts if part.reasons)
    assert (part.label, part.address, part.id, part.serial)[: len(expected) + 1] == (label, *expected)

    assert f"Part: {part}\n" in explained(broken(), name)
    assert f"Part. {part}" in page_text(broken())
    (row,) = rows(report("--node", name, "-o", "csv").stdout)
    assert row["gpu_uuid"] + row["port_guid"] == part.id
    assert [row[key].lstrip("'") for key in ("pci_address", "part_serial")] == [part.address, part.serial]
    assert row in rows(report("-o", "csv").stdout)


def test_a_nodes_page_has_its_machine_and_all_parts_and_no_finding_of_another(report):
    result = report("--node", f"node/{LOST}")

    assert result.exit_code == 1
    assert PROVIDER_ID in result.stdout and PROVIDER_ID in explained(broken(), LOST)
    assert all(gpu_numbers(LOST, n)[1] in result.stdout for n in range(8))
    assert all(nic_numbers(LOST, n)[1] in result.stdout for n in range(8))
    assert "LinkSpeedLow" not in result.stdout
    assert report("--node", HEALTHY).exit_code == 0


def test_the_sheet_leaves_out_no_node(report):
    many = {f"more-{n}": status_json(broken().reports[SLOW]) for n in range(MAX_UNHEALTHY_SECTIONS + 1)}

    by_node = {row["node"]: row for row in rows(report("-o", "csv", client=stored(many)).stdout)}

    assert by_node.keys() - {""} == {*many, *broken().nodes}
    assert all(by_node[name]["port_guid"] for name in many)
    assert [by_node[LOST][key] for key in ("provider_id", "action")] == [PROVIDER_ID, "Reboot"]
    assert by_node[HEALTHY]["machine_serial"] and not by_node[HEALTHY]["reason"]


def test_a_files_ending_chooses_the_format(report, tmp_path):
    for name in ("a.CSV", "a.json", "a.txt"):
        assert report("--node", LOST, "-o", tmp_path / name).stdout == ""
    assert rows((tmp_path / "a.CSV").read_text())[0]["node"] == LOST
    assert json.loads((tmp_path / "a.json").read_text())["identity"]["providerId"] == PROVIDER_ID
    assert (tmp_path / "a.txt").read_text().startswith("<!doctype html>")


def test_html_is_never_silently_written_under_another_ending(report, tmp_path):
    refused = report("-o", tmp_path / "a.xlsx")
    assert refused.exit_code == 2 and "no format xlsx" in refused.stderr and not any(tmp_path.iterdir())
    assert report("--node", LOST, "-o", tmp_path / "ticket.42").stderr.endswith("ticket.42 as HTML\n")


def test_text_from_a_node_is_no_formula_in_any_column(report):
    client, formula = stored(), "=cmd|' /C calc'!A0"
    client.objects[NODES][LOST]["spec"]["providerID"] = formula
    client.objects[NODES][LOST]["metadata"]["labels"] = {"node.kubernetes.io/instance-type": formula}

    (row,) = rows(report("--node", LOST, "-o", "csv", client=client).stdout)

    assert row["provider_id"] == row["instance_type"] == f"'{formula}"


CELLS = {
    "=1+1": "'=1+1",
    "+1+A1": "'+1+A1",
    "-2+A1": "'-2+A1",
    "@SUM(A1)": "'@SUM(A1)",
    " =1+1": "' =1+1",
    "\t=1+1": "'=1+1",
    "a\r\n=1+1": "a =1+1",
    "a;=1+1;b": "a;'=1+1;b",
    "\uff1d1+1": "'\uff1d1+1",
    "0324123456789": "'0324123456789",
    "0000:19:00.0": "'0000:19:00.0",
    "1e5": "'1e5",
    "dec-01": "'dec-01",
    "true": "'true",
    "'quoted": "''quoted",
    'says "down", twice': 'says "down", twice',
    "gpu-0001": "gpu-0001",
    "7 GPUs": "7 GPUs",
    "0xa288c2ff00000001": "0xa288c2ff00000001",
}


@pytest.mark.parametrize(("text", "cell"), CELLS.items())
def test_text_stays_text_in_a_spreadsheet(text, cell):
    assert as_text(text) == cell
