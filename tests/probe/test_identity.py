"""The numbers of a machine's parts, through faults, swaps and a change of name."""

import re

import pytest

from tests.probe.machine import host_facts
from tests.sim.containers import start, world
from tests.sim.pods import host_probe
from trainready.facts.host import HostFacts
from trainready.facts.identity import gpu_uuids, identifier
from trainready.facts.packed import MAX_PACKED_BYTES, pack
from trainready.rules.host import carry_over
from trainready.sim import SimError
from trainready.sim.hardware.fleet import parse
from trainready.sim.hardware.profiles import PROFILES
from trainready.sim.hardware.view.machine import SimulatedMachine


def probed(*faults, node="gpu-0000", **fleet) -> HostFacts:
    return host_facts(SimulatedMachine(start(world(*faults, **fleet), host_probe(), node)))


def numbers(host: HostFacts) -> list[str | None]:
    gpus = [number for gpu in host.gpus for number in (gpu.uuid, gpu.serial)]
    return [host.serial, *gpus, *(nic.guid for nic in host.nics)]


@pytest.mark.parametrize("profile", ["h100-ib", "b300-roce", "h800-bond"])
def test_every_part_has_a_number_of_its_own_and_the_facts_still_fit(profile):
    one, other = probed(profile=profile), probed(profile=profile, node="gpu-0001")

    assert None not in numbers(one)
    assert len({*numbers(one), *numbers(other)}) == 2 * len(numbers(one))
    assert all(re.fullmatch("0x[0-9a-f]{16}", nic.guid) for nic in one.nics)
    assert PROFILES[profile].virtual or all(re.fullmatch(r"MT\w{10}", nic.serial) for nic in one.nics)
    assert len(pack(one)) < MAX_PACKED_BYTES * 0.75


def test_a_machine_keeps_its_numbers_under_a_new_name():
    assert numbers(probed(renamed={"gpu-0000": "back"}, node="back")) == numbers(probed())


@pytest.mark.parametrize(
    ("renamed", "problem"), [("{gpu-0000: gpu-0001}", "the same name"), ("{gpu-9: b}", "no node gpu-9")]
)
def test_a_bad_renaming_is_refused(renamed, problem):
    with pytest.raises(SimError, match=problem):
        parse(f"renamed: {renamed}")


@pytest.mark.parametrize("fault", [{"kind": "xid", "code": 79}, {"kind": "gpu-needs-reset"}])
def test_a_gpu_that_does_not_answer_keeps_the_numbers_that_it_had(fault):
    before, sick = probed(), probed(fault)
    assert sick.gpus[3].serial is None

    assert numbers(carry_over(sick, carry_over(sick, before))) == numbers(before)


def test_parts_that_left_the_bus_are_remembered_until_they_are_back():
    before, short = probed(), probed({"kind": "gpu-missing"}, {"kind": "nic-missing", "rail": 2})

    later = carry_over(short, carry_over(short, before))

    (nic,) = {nic.guid for nic in before.nics} - {nic.guid for nic in short.nics}
    assert [part.id for part in later.gone] == [before.gpus[3].uuid, nic]
    assert gpu_uuids(later) == gpu_uuids(before)
    swapped = carry_over(probed(overrides={"gpu-0000": {"swappedGpus": [3]}}), later)
    assert swapped.gone == ()
    assert gpu_uuids(before) - gpu_uuids(swapped) == {before.gpus[3].uuid}


def test_another_machine_inherits_no_number():
    new = probed({"kind": "xid", "code": 79}, overrides={"gpu-0000": {"replacements": 1}})
    assert set(numbers(carry_over(new, probed()))).isdisjoint(numbers(probed()))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "N/A",
        "0",
        "Not Specified",
        "To Be Filled By O.E.M.",
        "Default string",
        "System Serial Number",
        "0123456789",
        "00000000-0000-0000-0000-000000000000",
        "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
        "GPU-????????-????-????-????-????????????",
    ],
)
def test_a_placeholder_is_no_identity(text):
    assert identifier(text) is None
