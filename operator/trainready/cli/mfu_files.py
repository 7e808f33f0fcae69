"""The files that `trainready mfu` reads, told apart by their content."""

import gzip
import io
import json
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

from trainready.mfu import Job, Refused
from trainready.mfu.huggingface import job_from_config
from trainready.mfu.logs import job_from_log, merged
from trainready.parsers.trainlog import parse_training_log

MAX_CONFIG = 4 * 2**20
_PIECE = 2**16


def with_files(flags: Job, paths: Sequence[Path]) -> Job:
    found: dict[str, Job] = {}
    for path in paths:
        try:
            kind, job = _read(path)
        except (OSError, EOFError, zlib.error) as error:
            raise Refused(f"{path}: {getattr(error, 'strerror', None) or error}") from None
        except Refused as refusal:
            raise Refused(f"{path}: {refusal}") from None
        if found.setdefault(kind, job) is not job:
            raise Refused(f"{path}: give only one {kind}")
    return merged(flags, found.get("config.json"), found.get("training log"))


def _read(path: Path) -> tuple[str, Job]:
    with ExitStack() as stack:
        text = _open(path, stack)
        head = text.read(MAX_CONFIG)
        if head.lstrip()[:1] == "{":
            try:
                document = json.loads(head)
            except (ValueError, RecursionError):
                pass  # A log may start with a brace too.
            else:
                return "config.json", job_from_config(document)
        log = parse_training_log(_lines(head, text))
    if log is None:
        raise Refused(
            "neither a valid config.json nor a Megatron, torchtitan, NeMo or DeepSpeed log with steps"
        )
    return "training log", job_from_log(log)


def _open(path: Path, stack: ExitStack) -> io.TextIOWrapper:
    raw: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
    raw = raw if hasattr(raw, "peek") else io.BufferedReader(raw)
    if raw.peek(2)[:2] == b"\x1f\x8b":
        raw = stack.enter_context(gzip.GzipFile(fileobj=raw))
    start = raw.peek(2)[:2]
    wide = {b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}.get(start)
    wide = wide or ("utf-16-le" if start[1:] == b"\0" else "utf-16-be" if start[:1] == b"\0" else None)
    return io.TextIOWrapper(raw, encoding=wide or "utf-8-sig", errors="replace")


def _lines(head: str, rest: io.TextIOWrapper) -> Iterator[str]:
    return chain((head + rest.readline(_PIECE)).split("\n"), iter(lambda: rest.readline(_PIECE), ""))
