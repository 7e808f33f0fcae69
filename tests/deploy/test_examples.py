"""What only another tool's run would show wrong in the shipped YAML."""

import re

import pytest

from e2e.tools import ROOT, shipped
from trainready.api.repair import REBOOT_CONDITION, REPLACE_CONDITION


@pytest.mark.parametrize("path", ["manifests/gate/policy.yaml", "examples/pipeline/rbac.yaml"])
def test_a_policy_leaves_no_default_inside_its_atomic_list(path):
    """The API server would fill it in, and every later apply would take that for drift."""
    (policy,) = (body for body in shipped(path) if body["kind"] == "ValidatingAdmissionPolicy")
    assert all("scope" in rule for rule in policy["spec"]["matchConstraints"]["resourceRules"])


def test_tests_share_no_quota_with_the_jobs_that_wait_for_them():
    specs = {
        (o["kind"], o["metadata"]["name"]): o["spec"] for o in shipped("examples/gates/kueue-queues.yaml")
    }
    assert (
        "admissionChecksStrategy" not in specs["ClusterQueue", specs["LocalQueue", "tests"]["clusterQueue"]]
    )
    (group,) = specs["ClusterQueue", specs["LocalQueue", "tests"]["clusterQueue"]]["resourceGroups"]
    (training,) = specs["ClusterQueue", "gpus"]["resourceGroups"]
    (flavor,) = (one["name"] for one in group["flavors"])
    assert flavor not in (one["name"] for one in training["flavors"])
    assert "topologyName" not in specs["ResourceFlavor", flavor]


@pytest.mark.parametrize(
    ("name", "condition"),
    [
        ("node-health-check.yaml", REBOOT_CONDITION),
        ("kured-patch.yaml", REBOOT_CONDITION),
        ("machine-health-check.yaml", REPLACE_CONDITION),
    ],
)
def test_a_repair_system_acts_only_on_the_condition_that_asks_for_its_work(name, condition):
    assert set(re.findall(r"Training[A-Z]\w+", str(shipped(ROOT / "examples/repair" / name)))) == {condition}
