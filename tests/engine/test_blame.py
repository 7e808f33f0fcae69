"""What the search's conclusion does to nodes."""

import pytest

from tests.engine.paper import Paper, gpu


@pytest.mark.parametrize("nodes", [3, 4, 5])
def test_a_partial_run_whose_partners_all_fail_does_not_taint_its_one_subject(nodes):
    paper = Paper(nodes, minHealthy=1).wait(seconds=0)
    tainted = set()
    paper.watchers.append(lambda _: tainted.update(paper.taints()))
    paper.set_faults({"kind": "nic-slow", "node": "*", "rail": 5, "factor": 0.5})

    paper.run_again(gpu(0))

    assert paper.verdicts[gpu(0)] == "Impaired" and not tainted
