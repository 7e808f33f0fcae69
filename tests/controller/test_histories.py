"""What the operator believes of the histories after a write has failed."""

import asyncio

import pytest

from trainready.api.machine import MachineHistory
from trainready.controller.histories import Histories
from trainready.kube import ApiError

HISTORY = MachineHistory(node_name="a")


class Server:
    """It answers each write with `status`, and carries it out only if no answer comes."""

    def __init__(self, status):
        self.status, self.stored = status, None

    async def get(self, kind, name):
        return self.stored

    async def create(self, kind, body):
        if not self.status:
            self.stored = body | {"metadata": body["metadata"] | {"resourceVersion": "1"}}
        raise ApiError(self.status, "no")

    async def patch(self, *_, **__):
        raise ApiError(self.status, "no")


def after_a_failed_save(histories):
    with pytest.raises(ApiError):
        asyncio.run(histories.save("m", HISTORY))
    asyncio.run(histories.refresh())
    return histories.snapshot()


@pytest.mark.parametrize(
    ("status", "believed"),
    [
        pytest.param(0, {"m": HISTORY}, id="no answer, though it landed"),
        pytest.param(500, {}, id="an error of the server"),
        pytest.param(403, None, id="old RBAC"),
        pytest.param(404, None, id="no CRD"),
    ],
)
def test_a_new_history(status, believed):
    assert after_a_failed_save(Histories(Server(status), lambda *_: None)) == believed


def test_a_history_that_a_person_has_just_deleted_is_not_written_back():
    histories = Histories(Server(404), lambda *_: None)
    histories.informer.items["m"] = HISTORY
    assert after_a_failed_save(histories) == {}
