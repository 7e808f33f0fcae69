"""From a launcher's log to trials. A test that never ran is the test's own failure, not a crash."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.search.launcher import table
from trainready.api.status import Stage
from trainready.api.trial import Purpose
from trainready.checks.nccl.check import read_launcher_log
from trainready.checks.registry import TESTS
from trainready.checks.task import Task
from trainready.parsers.nccl.launcher import LauncherLog

TASK = Task("check", "uid", "run", TESTS[Stage.TRIALS], ("a", "b"), round=1, purpose=Purpose.SCREEN)
WORKERS = "[rig 0] worker a hostname=job-worker-1\n[rig 0] worker b hostname=job-worker-0.example.com\n"
LABELS = st.sampled_from(["rail/3", "pair/a,b/rail/3", "pair/a,z/together/AllReduce", "pair/", "pair/a,a/x"])
RING = table(["job-worker-1", "job-worker-0"], 8, 371.24)


def step(lines, status=0, attempt=1, label="together/AllReduce"):
    ending = [] if status is None else [f"exit {status}"]
    return "".join(f"[{label} {attempt}] {line}\n" for line in [*lines, *ending])


def read(*steps):
    return read_launcher_log(TASK, LauncherLog.read(WORKERS + "".join(steps)), 8)


def test_each_member_gets_its_own_hosts_evidence():
    via = "{}:1:1 [0] NCCL INFO Channel 00/0 : 8[0] -> 0[0] [receive] via NET/IB/0{}"
    logged = [via.format("job-worker-1", "/GDRDMA"), via.format("job-worker-0", ""), *RING]

    trials = read(step(table(["job-worker-1"], 8, 470), label="alone/a"), step(logged))

    assert [(t.gdr, t.together[0].best) for t in trials.values()] == [(True, 371.2), (False, 371.2)]
    assert trials["a"].alone.best == 470 and trials["b"].alone is None


def test_hangs_count_and_a_try_that_was_cut_off_does_not():
    trial = read(step(RING[:5], 110), step(RING, attempt=2), step(RING[:5], None, attempt=3))["a"]
    assert (trial.together[0].crashes, trial.together[0].bus_bandwidth) == (1, (371.2,))


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("[rig 0] problem cannot reach job-worker-0 by ssh: refused\n", "by ssh"),
        (step(["mpirun was unable to launch the specified application"], 1), "unable to launch"),
        (step(["all_reduce_perf: error while loading shared libraries: libnccl.so.2"], 127), "libnccl"),
        (step(table(["job-worker-0"], 1, 0) * 16), "built with MPI"),
        ("exec /bin/sh: exec format error\n", "exec format error"),
    ],
)
def test_a_job_that_measured_nothing_says_why(log, words):
    for trial in read(log).values():
        assert words in trial.problem and trial.together == ()


def test_a_program_that_mpirun_cannot_find_is_named_with_the_field_that_places_it():
    said = [
        "-" * 74,
        "mpirun was unable to launch the specified application as it could not access",
        "or execute an executable:",
        "",
        "Executable: /usr/local/bin/all_reduce_perf",
        "Node: job-worker-0",
    ]
    (problem,) = {trial.problem for trial in read(step(said, 132)).values()}
    assert problem.endswith("cannot find or run /usr/local/bin/all_reduce_perf; check spec.nccl.binDir")


@given(
    st.lists(
        st.sampled_from(step(RING).splitlines())
        | st.builds("[{} 11] {}".format, LABELS, st.text())
        | st.text()
    )
)
def test_any_log_gives_a_trial_for_each_member(lines):
    assert read_launcher_log(TASK, LauncherLog.read("\n".join(lines)), 8).keys() == {"a", "b"}


def test_a_timeout_before_the_tests_header_is_mpis_and_leaves_out_only_a_node_that_shows_it_alone():
    limit = ["-" * 74, "The user-provided time limit for job execution has been reached:"]
    alone = step(limit, 110, label="alone/a"), step(table(["job-worker-0"], 8, 470), label="alone/b")

    trials = read(*alone, step(limit, 110))

    assert all(
        "MPI's start-up timed out" in trial.problem and not trial.together for trial in trials.values()
    )
    assert [trial.obstructed for trial in trials.values()] == [True, None]


@pytest.mark.parametrize(("busbw", "figures", "crashes"), [(4.03, (4.03,), 0), (371.2, (), 1)])
def test_rows_before_a_timeout_count_if_they_explain_it_in_a_log_without_floors(busbw, figures, crashes):
    trial = read(step(table(["job-worker-1", "job-worker-0"], 8, busbw)[:-2], 110))["a"]
    assert (trial.together[0].bus_bandwidth, trial.together[0].crashes) == (figures, crashes)
    assert any("hung" in line for line in trial.log) == bool(crashes)


def test_only_a_rail_that_was_part_of_the_test_keeps_its_tries():
    rail = table(["job-worker-1", "job-worker-0"], 1, 20)
    floors = "[rig 0] floor rail/0 35 always\n[rig 0] floor rail/1 35 slow\n"
    trial = read(floors, step(RING), step(rail, label="rail/0"), step(rail, label="rail/1"))["a"]
    assert [(r.bus_bandwidth, r.tries and r.tries.bus_bandwidth) for r in trial.rails] == [
        (20, (20,)),
        (20, None),
    ]
