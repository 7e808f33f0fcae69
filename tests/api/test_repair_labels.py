"""The labels that ask for a repair, in the spec and in the node's annotation."""

import json

import pytest
from pydantic import ValidationError

from trainready.api.repair import read_request
from trainready.api.spec import CheckSpec

REQUEST = {"check": "c", "action": "Reboot", "reason": "GPUMissing", "message": "", "machine": "m"}


@pytest.mark.parametrize(
    ("labels", "says"),
    [
        ({"two words": "true"}, "label keys"),
        ({"example.com/a\n": "true"}, "label keys"),
        ({"example.com/": "true"}, "label keys"),
        ({"a": "x" * 64}, "at most 63"),
        ({"a": "yes please"}, "should match"),
        ({"passed.trainready.io/c": "true"}, "no key under"),
        ({"kubernetes.io/hostname": "x"}, "no key under"),
        ({"nvidia.com/gpu.present": "false"}, "spec.nodeSelector"),
    ],
)
def test_a_label_that_cannot_work_is_refused(labels, says):
    with pytest.raises(ValidationError, match=says):
        CheckSpec.model_validate({"repair": {"labels": {"Replace": labels}}})


@pytest.mark.parametrize(
    ("change", "read"),
    [
        ({"labels": {"notkubernetes.io/a": ""}}, True),
        ({"action": "Inspect"}, False),
        ({"since": "soon"}, False),
        # A kubelet may write its node's annotations, and must not get at such labels through the operator.
        ({"replaced": {"node-restriction.kubernetes.io/trusted": "true"}}, False),
    ],
)
def test_a_damaged_request_is_none(change, read):
    assert (
        read_request(json.dumps(REQUEST | {"since": "2027-01-01T00:00:00Z"} | change)) is not None
    ) == read
