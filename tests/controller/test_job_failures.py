"""Which events of pods show that a multi-node job has failed."""

import itertools
from datetime import UTC, datetime, timedelta

import pytest

from tests.reconcile.fake_jobs import exited, pod
from trainready.api.units import timestamp
from trainready.controller.node_cache import NodeCache

BOTH = {"a": "team/llm", "b": "team/llm"}
KUBEFLOW = {"training.kubeflow.org/job-name": "llm"}
LWS = "leaderworkerset.sigs.k8s.io"


def ago(seconds):
    return datetime.now(UTC) - timedelta(seconds=seconds)


def workers(labels=KUBEFLOW, nodes="ab", age=600):
    return [pod(f"w{i}", node, labels, ago(age)) for i, node in enumerate(nodes)]


def deleted(body, when, grace=30):
    deadline = timestamp(when + timedelta(seconds=grace))
    marks = {"deletionTimestamp": deadline, "deletionGracePeriodSeconds": grace}
    return body | {"metadata": body["metadata"] | marks}


def condition(kind, when):
    return [{"type": kind, "status": "True", "lastTransitionTime": timestamp(when)}]


def watched(*events):
    """The cache after these events. A name stands for the end of that pod in the watch."""
    cache, versions = NodeCache(None), itertools.count(1)
    for event in events:
        if isinstance(event, str):
            cache.pods.forget(f"team/{event}")
        else:
            cache.pods.absorb(event | {"metadata": event["metadata"] | {"resourceVersion": next(versions)}})
    return cache


def failures(*events):
    return {node: sign.job for node, sign in watched(*events).ledger.jobs(ago(0)).failures.items()}


@pytest.mark.parametrize(
    ("first", "second", "job"),
    [
        ({"batch.kubernetes.io/job-name": "llm"}, {}, "llm"),
        ({"jobset.sigs.k8s.io/jobset-name": "llm", "job-name": "llm-a-0"}, {"job-name": "llm-b-0"}, "llm"),
        (KUBEFLOW, {}, "llm"),
        ({"ray.io/cluster": "llm-x7"}, {}, "llm-x7"),
        ({"volcano.sh/job-name": "llm"}, {}, "llm"),
        ({"kueue.x-k8s.io/pod-group-name": "llm"}, {}, "llm"),
        ({f"{LWS}/name": "llm", f"{LWS}/group-index": "1"}, {}, "llm-1"),
        ({f"{LWS}/name": "llm", f"{LWS}/group-index": "1"}, {f"{LWS}/group-index": "2"}, None),
        ({"app": "server"}, {}, None),
    ],
)
def test_the_pods_of_each_controller_make_one_job(first, second, job):
    a, b = pod("w0", "a", first, ago(600)), pod("w1", "b", first | second, ago(600))
    assert failures(a, b, exited(a, ago(5))) == (dict.fromkeys("ab", f"team/{job}") if job else {})


def stories():
    a, b = workers()
    then, later = ago(60), ago(5)
    launcher = pod("launcher", "cpu", KUBEFLOW | {"job-name": "llm-launcher"}, ago(600), gpus=0)
    crash, gone = exited(b, later), deleted(a, then)
    new_a, new_b = workers(age=30)
    sidecar = exited(a, then, restarts=True)["status"]["containerStatuses"][0] | {"name": "logs"}
    with_sidecar = a | {"status": a["status"] | {"containerStatuses": [sidecar]}}
    preempted = a | {"status": a["status"] | {"conditions": condition("DisruptionTarget", then)}}
    stopped = a | {"status": a["status"] | {"conditions": condition("TerminationTarget", then)}}
    return (a, b), {
        "the controller deletes every pod at once": (
            [exited(a, then), deleted(b, then, 0), "w1", "w0"],
            BOTH,
        ),
        "a container restarts in place": ([exited(a, then, restarts=True)], BOTH),
        "it is killed and restarts": ([exited(a, then, 137, restarts=True)], BOTH),
        "the launcher fails": ([launcher, exited(launcher, then), gone, "w0", "w1"], BOTH),
        "one rank exits with 0 first": (["w0", crash], BOTH),
        "a crash and its deletion arrive together": ([deleted(exited(a, then), later)], BOTH),
        "the next attempt fails after a preemption": (
            [gone, "w0", "w1", new_a, new_b, exited(new_a, later)],
            BOTH,
        ),
        "it completes": (["w0", "w1"], {}),
        "a user deletes it": ([gone, exited(gone, then, 143), "w0", exited(b, then)], {}),
        "the kubelet's clock is behind": ([gone, exited(gone, ago(62)), exited(b, ago(62))], {}),
        "one pod is force-deleted and the rest crash": ([deleted(a, then, 0), "w0", crash], {}),
        "a preemption": ([preempted, exited(preempted, then, 137), crash], {}),
        "Kueue stops the group": ([stopped, exited(stopped, then), crash], {}),
        "the kubelet evicts a pod": (
            [exited(a, then, 137, phase="Running"), evicted(a, then, "Evicted"), crash],
            {},
        ),
        "its deadline passes": ([evicted(a, then, "DeadlineExceeded"), crash], {}),
        "it runs out of memory": ([exited(a, then, 137, "OOMKilled"), crash], {}),
        "a sidecar crashes": ([with_sidecar], {}),
        "the launcher is evicted": ([launcher, deleted(launcher, then), "launcher", crash], {}),
    }


def evicted(body, when, reason):
    failed = exited(body, when, 137)
    return failed | {"status": failed["status"] | {"reason": reason}}


@pytest.mark.parametrize("story", stories()[1])
def test_a_failure_is_told_from_other_endings(story):
    running, told = stories()
    events, expected = told[story]
    assert failures(*running, *events) == expected


def test_a_ray_job_fails_with_its_submitter():
    submitter = pod("llm-abc", "cpu", {"job-name": "llm"}, ago(500), gpus=0)
    address = {"name": "RAY_DASHBOARD_ADDRESS", "value": "llm-x7-head-svc.team.svc.cluster.local:8265"}
    submitter["spec"]["containers"][0]["env"] = [address]
    events = *workers({"ray.io/cluster": "llm-x7"}), exited(submitter, ago(5))
    assert failures(*events) == dict.fromkeys("ab", "team/llm-x7")


def test_a_job_on_one_node_is_no_sign():
    a, b = workers(nodes="aa")
    assert failures(a, b, exited(a, ago(5))) == {}


def test_a_restarted_operator_reaches_the_same_answer_from_a_list_in_any_order():
    a, b = workers()
    for order in (list, reversed):
        assert failures(*order([exited(a, ago(60)), exited(b, ago(50))])) == BOTH
        assert failures(*order([evicted(a, ago(60), "Evicted"), exited(b, ago(50))])) == {}


def test_a_failed_pod_holds_no_gpus_and_is_forgotten_with_its_job():
    a, b = workers()
    cache = watched(a, b, exited(a, ago(5)))
    assert (cache.workloads, cache.jobs_on) == ({"b": ("team/w1",)}, {"b": ("team/llm",)})
    cache.pods.forget("team/w0")
    cache.pods.forget("team/w1")
    assert (cache.ledger._jobs, cache.ledger._changed, cache.ledger._crashes) == ({}, set(), {})


def test_old_failures_and_jobs_without_gpus_are_not_kept():
    old = [exited(body, ago(7200)) for body in workers(age=9000)]
    cron = pod("cron", "a", {"job-name": "cron"}, ago(60), gpus=0)
    assert watched(*old, cron, exited(cron, ago(5))).pods.items == {}
