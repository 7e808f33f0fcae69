"""The command line: archives, limits, damaged input and the bundle."""

import bz2
import gzip
import io
import json
import lzma
import random
import shutil
import tarfile
import zipfile

import pytest
from typer.testing import CliRunner

from tests.diagnose import outputs as o
from tests.diagnose.test_faults import TWINS
from trainready.cli import app
from trainready.diagnose.output.redaction import redact
from trainready.diagnose.output.render import render

SLOW = o.ibstat(*[400] * 7, 100).encode()


def run(*arguments, stdin=None):
    return CliRunner().invoke(app, ["diagnose", *map(str, arguments)], input=stdin, catch_exceptions=False)


def tar(data, name="node/ibstat"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("ibstat", data)
        archive.writestr("__MACOSX/._ibstat", b"\0\5")
    return buffer.getvalue()


PACKED = {
    "plain": SLOW,
    "gzip": gzip.compress(SLOW),
    "gzip, cut off": gzip.compress(SLOW)[:-8],
    "bzip2": bz2.compress(SLOW),
    "xz": lzma.compress(SLOW),
    "tar.gz": gzip.compress(tar(SLOW)),
    "zip": zipped(SLOW),
    "gzip in zip in tar": tar(zipped(gzip.compress(SLOW))),
}


@pytest.mark.parametrize("form", PACKED)
def test_archives_are_known_by_content(tmp_path, form):
    (tmp_path / "upload").write_bytes(PACKED[form])
    for result in (run(tmp_path, "-o", "json"), run("-o", "json", stdin=PACKED[form])):
        assert result.exit_code == 1
        assert [found["device"] for found in json.loads(result.stdout)["findings"]] == ["mlx5_7"]


def test_the_text_gives_cause_evidence_fix_and_verdict_in_order(tmp_path):
    (tmp_path / "ib.txt").write_bytes(SLOW)
    lines = [line.strip() for line in run(tmp_path / "ib.txt").stdout.splitlines()]
    assert lines[0] == "Most likely cause: LinkSpeedLow (Failure, Node)"
    assert lines[2] == f"Evidence: {tmp_path}/ib.txt:63: Rate: 100"
    assert lines[3].startswith("Fix: ")
    assert lines[4] == "Action: Inspect"
    assert lines[6] == "Verdict: infrastructure problem"


def test_a_copy_of_sysfs_is_one_output(tmp_path):
    for line in o.sysfs(100).splitlines():
        path, _, value = line.partition(":")
        (tmp_path / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path[1:]).write_text(value + "\n")
    answer = json.loads(run(tmp_path, "-o", "json").stdout)
    assert ([file["kind"] for file in answer["files"]], answer["cause"]) == (["sysfs"], "LinkSpeedLow")


def test_an_output_across_chunks_keeps_its_line_numbers():
    for filler in (2**13 - 2, 2**13 - 1):
        answer = o.diagnose((b"." * 127 + b"\n") * filler + SLOW)
        assert answer.cause.evidence[0].line == filler + 63


ALIASES = "".join(f"  a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}, *a{i}]\n" for i in range(30))
REFUSED = {
    "not recognised": b"Dear support,\nmy job is slow.\n",
    "empty": b"",
    "not text": random.Random(1).randbytes(4096),
    "limit of 1 MiB": b"x" * 2**21,
    "500 times": bz2.compress(b"\n" * 2**20) * 200,
    "nested beyond the limit of 4": gzip.compress(gzip.compress(gzip.compress(PACKED["tar.gz"]))),
    "damaged": PACKED["gzip"][:30] + bytes(60),
    "64 levels": b"apiVersion: v1\nkind: Pod\nspec: " + b"[" * 50_000,
    "expands": f"apiVersion: v1\nkind: Pod\nspec:\n  a0: &a0 x\n{ALIASES}".encode(),
    "not valid YAML at line 4": b"apiVersion: v1\nkind: Pod\nspec:\n  a: b: c\n",
    "cut off or damaged": b'{"probe":"host","gpus":[',
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_is_named_and_hides_no_other(tmp_path, cause):
    (tmp_path / "bad").write_bytes(REFUSED[cause])
    (tmp_path / "good").write_bytes(SLOW)
    result = run(tmp_path)
    assert result.exit_code == 2
    assert result.stderr.startswith(f"trainready: {tmp_path}/bad: ")
    assert cause in result.stderr
    assert "LinkSpeedLow" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "absent: No such file"),
        (["-", "--link-speed", "fast"], "--link-speed takes"),
        (["-", "--interval", "soon"], "--interval takes"),
        (["--job", "a/b/c"], "NAMESPACE/NAME"),
        (["-", "--bundle", "absent/ticket.zip"], "cannot write"),
    ],
)
def test_bad_arguments(arguments, cause):
    result = run(*arguments, stdin=SLOW)
    assert (result.exit_code, cause in result.stderr) == (2, True)


SAMPLES = sorted({text for _, faulty, _, _ in TWINS.values() for text in faulty})
JUNK = (
    "",
    "0",
    "-1",
    "9" * 30,
    "9" * 5000,
    "1e999",
    "nan",
    "\u00b2",
    "\u0663",
    "N/A",
    ":",
    "[",
    "{",
    "\n",
    "null",
)


@pytest.mark.parametrize("seed", range(8))
def test_damaged_input_never_crashes(seed):
    chance = random.Random(seed)
    for sample in SAMPLES:
        words = (sample + chance.choice(SAMPLES)).split(" ")
        for _ in range(chance.choice((1, 3, 20))):
            at, other = chance.randrange(len(words)), chance.choice(words)
            words[at] = chance.choice((chance.choice(JUNK), other, words[at] + other, words[at][:-1]))
        text = " ".join(words)
        answer = o.diagnose(text, text[: chance.randrange(len(text))], nics=chance.choice((None, 8)))
        assert json.dumps(answer.as_json(), allow_nan=False)
        assert render(answer)


@pytest.mark.parametrize(
    "unit", [" ", "1", "a", "A=", "a:", "1: ", "[", "GPU0 ", "a@b ", "token ", "x/ports/1/"]
)
def test_long_runs_of_one_thing_do_not_stall(unit):
    """A pattern that backtracks would take hours over these lines."""
    text = "".join(sample[:400] + unit * (3000 // len(unit)) + "\n" for sample in SAMPLES[::3])
    text += unit * (200_000 // len(unit)) + "\n"
    assert render(o.diagnose(text))
    assert redact(text)


@pytest.mark.parametrize(
    "text",
    [
        "WANDB_API_KEY=hunter2",
        "OUR_THING=two words hunter2",
        'declare -x DB="hunter2"',
        " 3: OUR_THING=hunter2",
        '"env": ["NCCL_DEBUG=INFO", "our_thing=hunter2"]',
        "environ({'OUR_THING': 'hunter2'})",
        "- name: OUR_THING\n  value: hunter2",
        "- value: hunter2\n  name: OUR_THING",
        "- name: CERT\n  value: |\n    a\n    hunter2\n",
        '{"name": "OUR_THING",\n "value": "hunter2"}',
        '"{\\"name\\":\\"OUR_THING\\",\\"value\\":\\"hunter2\\"}"',
        "NCCL_PLUGIN_TOKEN=hunter2",
        "train.py --hf-token hunter2",
        "args:\n- --password\n- hunter2",
        "  wandb_api_key ........ hunter2",
        "    Environment:\n      OUR_THING:   hunter2",
        "Authorization: Bearer hunter2",
        "cloning https://me:hunter2@git.example/repo",
        "kind: Secret\ndata:\n  thing: hunter2\n",
    ],
)
def test_secrets_go_and_lines_keep_their_numbers(text):
    assert "hunter2" not in redact(text)
    assert redact(text).count("\n") == text.count("\n")


def test_what_support_needs_stays():
    text = "NCCL_IB_HCA=mlx5\nWORLD_SIZE=16\ntokens_per_second: 9\n" + "".join(
        s for s in SAMPLES if "TP" not in s
    )
    assert redact(text) == text


@pytest.mark.parametrize("name", ["ticket.tar.gz", "ticket.zip"])
def test_bundle(tmp_path, name):
    xid = "[ 12.500000] NVRM: Xid (PCI:0000:19:00): 79, GPU has fallen off the bus.\n"
    steps = "step,rank,step_time_s\n" + "".join(f"{s},{r},1.{r}\n" for s in range(30) for r in range(2))
    (tmp_path / "steps.csv").write_text(steps)
    (tmp_path / "notes").write_text("hunter2\n")
    log = f"HF_TOKEN=hunter2\n{o.all_reduce(365)}{xid}"
    run("-", tmp_path / "steps.csv", tmp_path / "notes", "--bundle", tmp_path / name, stdin=log)
    shutil.unpack_archive(tmp_path / name, tmp_path / "out")
    files = {path.name: path.read_text() for path in (tmp_path / "out").rglob("*") if path.is_file()}
    assert "hunter2" not in "".join(files.values())
    assert files["001-stdin"] == log.replace("hunter2", "[removed]")
    assert "XID 79" in files["xids.txt"]
    assert "node3" in files["nodes.txt"]
    assert "busbw 365GB/s" in files["tests.txt"]
    assert json.loads(files["answer.json"])["cause"] == "GPUHardwareError"
    assert any("rank" in name for name in files)


@pytest.mark.parametrize("prefix", ["", "[1,0]<stdout>:", "2025-03-04T10:00:00.123456789Z "])
def test_a_fault_deep_in_a_large_log_is_found(prefix):
    filler = o.nccl_log(*[f"AllReduce: opCount {n} count 1048576 datatype 7" for n in range(20_000)])
    late = "".join(line.replace("b:", "c:") + "\n" for line in o.nccl_log(route="IB/0").splitlines()[2:])
    answer = o.diagnose("".join(prefix + line for line in (filler + late + filler).splitlines(keepends=True)))
    assert [(c.finding.reason, c.finding.node, c.evidence[0].line) for c in answer.findings] == [
        ("GDROff", "c", filler.count("\n") + 2)
    ]


def test_a_copy_of_sysfs_may_have_entries_that_cannot_be_read(tmp_path):
    port = tmp_path / "infiniband/mlx5_0/ports/1"
    port.mkdir(parents=True)
    (port / "state").write_text("1: DOWN\n")
    (port.parents[1] / "device").symlink_to("../../../0000:1a:00.0")
    result = run(tmp_path)
    assert (result.exit_code, result.stderr) == (1, "")
    assert "LinkDown" in result.stdout


def test_a_folder_named_infiniband_need_not_be_sysfs(tmp_path):
    (node := tmp_path / "infiniband/node1").mkdir(parents=True)
    (node / "ibstat").write_bytes(SLOW)
    assert "LinkSpeedLow" in run(tmp_path).stdout
