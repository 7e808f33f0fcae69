"""Requests for a run that overwrite each other."""

from datetime import UTC, datetime

import pytest

from trainready.api.request import is_narrowed
from trainready.api.status import CheckStatus, Run
from trainready.reconcile.run.requests import ticket_for

IDLE = CheckStatus(last_handled_request="old")


def running(request):
    return IDLE.replace(
        run=Run(id="r", covers="All", request=request, tests="t", start_time=datetime.now(UTC))
    )


@pytest.mark.parametrize(
    ("nodes", "annotation", "status", "request_"),
    [
        pytest.param(("a",), "old", IDLE, "me nodes=a", id="a handled request adds nothing"),
        pytest.param(("a",), "x nodes=b", running("x nodes=b"), "me nodes=a", id="nor does a running one"),
        pytest.param(("a",), "x nodes=b", IDLE, "me nodes=a,b", id="a waiting one is taken in"),
        pytest.param(("a",), "x", IDLE, "me", id="a waiting one for every node"),
        pytest.param((), "x nodes=b", IDLE, "me", id="ours for every node"),
        pytest.param(tuple(map(str, range(65))), None, IDLE, "me", id="too many names"),
        pytest.param(tuple(f"{n:0200}" for n in range(30)), None, IDLE, "me", id="too long"),
    ],
)
def test_a_new_request_loses_nobody_s_nodes(nodes, annotation, status, request_):
    assert ticket_for("me", nodes, annotation, status).request == request_


@pytest.mark.parametrize(
    ("nodes", "later", "serves"),
    [
        (("a",), "x", True),
        (("a",), "x nodes=a,b", True),
        (("a",), "x nodes=b", False),
        ((), "x nodes=a", False),
        ((), None, False),
        pytest.param((), "old", False, id="GitOps puts the old value back"),
    ],
)
def test_a_later_request_counts_only_if_it_covers_ours(nodes, later, serves):
    ticket = ticket_for("me", nodes, "old", IDLE).seeing(later)
    assert ticket.lost(later, IDLE) is not serves
    assert ticket.done(IDLE.replace(last_handled_request=later)) is serves
    assert not ticket.lost(later, running(ticket.request))


@pytest.mark.parametrize(
    ("nodes", "job", "annotation", "request_"),
    [
        pytest.param((), "t/j", None, "me jobs=t/j", id="a job alone"),
        pytest.param(
            (), "t/j", "x nodes=b jobs=t/k", "me nodes=b jobs=t/j,t/k", id="a waiting one is taken in"
        ),
        pytest.param(("a",), None, "x jobs=t/k", "me nodes=a jobs=t/k", id="a waiting job is kept"),
        pytest.param((), "t/j", "x", "me nodes=* jobs=t/j", id="a waiting one for every node"),
        pytest.param((), None, "x jobs=t/k", "me nodes=* jobs=t/k", id="ours for every node"),
    ],
)
def test_a_new_request_loses_nobody_s_job(nodes, job, annotation, request_):
    assert ticket_for("me", nodes, annotation, IDLE, job).request == request_
    assert is_narrowed(request_) is ("*" not in request_)


@pytest.mark.parametrize(("later", "serves"), [("x", False), ("x jobs=t/k", False), ("x jobs=t/j,t/k", True)])
def test_only_a_request_that_names_the_job_serves_it(later, serves):
    assert ticket_for("me", (), "old", IDLE, "t/j").seeing(later).lost(later, IDLE) is not serves
