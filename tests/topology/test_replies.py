"""What a switch sends is anyone's bytes. test_ibsim.py and test_lldpd.py cover the well-formed ones."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.probe.machine import FakeMachine
from trainready.parsers.network import neighbors
from trainready.probe.entry import run

FRAME = bytes.fromhex("0207 04 0002c9010203  0405 05 73777037  0602 0078")


@given(st.binary(max_size=200))
def test_no_bytes_crash_a_parser(data):
    neighbors.lldp_neighbor(data)
    assert neighbors.lldp_neighbor(FRAME + data).port == "swp7"
    attribute = data.ljust(64, b"\0")[:64]
    for parse in (neighbors.switch_of, neighbors.switch_name, neighbors.limit_of, neighbors.errors_of):
        parse(attribute)


def test_a_name_stays_on_one_printable_line():
    assert neighbors.lldp_neighbor(FRAME + b"\x0a\x08a\x1b[2J\nb\xff").name == "a [2J b\ufffd"


NX_OS = "Cisco Nexus Operating System (NX-OS) Software 10.3(4a)"


@pytest.mark.parametrize(
    ("name", "description", "switches"),
    [("leaf-7", NX_OS, 1), ("switch", NX_OS, 2), ("", NX_OS, 2), ("cumulus", "Cumulus Linux", 2)],
    ids=["a Nexus", "a Nexus with its factory name", "a Nexus with no name", "two others with one name"],
)
def test_which_frames_with_different_chassis_ids_are_from_one_switch(name, description, switches):
    texts = b"".join(bytes([kind * 2, len(t)]) + t.encode() for kind, t in ((5, name), (6, description)))
    frames = (FRAME[:8] + bytes([port]) + FRAME[9:] + texts for port in (1, 2))
    assert len({neighbors.lldp_neighbor(frame).id for frame in frames}) == switches


@pytest.mark.parametrize(
    "frame", [FRAME[:-1] + b"\0", FRAME[:-1], FRAME[9:]], ids=["farewell", "cut", "no ID"]
)
def test_a_frame_that_names_no_switch(frame):
    assert neighbors.lldp_neighbor(frame) is None


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        ({29: 0x13, 30: 0x13, 62: 0x8E, 63: 0x0E}, None),
        ({29: 0x11, 30: 0x13, 62: 0x8E, 63: 0x0E}, "width"),
        ({29: 0x13, 30: 0x13, 62: 0x4E, 63: 0x06}, "speed"),
        ({29: 0x10, 30: 0x11, 32: 0x70, 35: 0x01, 62: 0x8E, 63: 0x08}, None),
    ],
    ids=["all enabled", "two lanes", "HDR on an NDR port", "a split port with only its best speed"],
)
def test_a_switch_port_that_is_held_back(fields, limit):
    assert neighbors.limit_of(bytes(fields.get(offset, 0) for offset in range(64))) == limit


def test_a_wrong_argument_is_refused(capsys):
    with pytest.raises(SystemExit):
        run(["--discover", "yes"], FakeMachine())
    assert "'yes' is not the JSON" in capsys.readouterr().err
