"""How fast `trainready diagnose` reads a large NCCL log, and in how much memory.

    python benchmarks/diagnose_stream.py [--megabytes 1000] [--prefix '[1,0]<stdout>:'] [--sample FILE]

The log is made up, in NCCL's format, unless --sample names a real one to repeat.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count, repeat
from pathlib import Path

COMMAND = [sys.executable, "-m", "trainready", "diagnose"]
HOSTS = 64


def made_up(prefix: str) -> Iterator[str]:
    """Start-up after start-up of a job of 512 ranks, each followed by some collectives."""
    for turn in count():
        rank = turn % (8 * HOSTS)
        gpu, peer = rank % 8, (rank + 8) % (8 * HOSTS)
        lines = [
            "NET/IB : Using " + " ".join(f"[{i}]mlx5_{i}:1/IB" for i in range(8)) + " ; OOB eth0:10.0.0.1<0>",
            "Using network IB",
            (
                f"comm 0x{turn:012x} rank {rank} nranks {8 * HOSTS} cudaDev {gpu} nvmlDev {gpu} busId 1b000 "
                f"commId 0x{turn // (8 * HOSTS):016x} - Init COMPLETE"
            ),
        ]
        for channel in range(16):
            way = f"Channel {channel:02}/0 : {peer}[{gpu}] -> {rank}[{gpu}]"
            lines += [f"{way} [receive] via NET/IB/{gpu}/GDRDMA", f"{way} via P2P/CUMEM"]
            lines.append(f"AllReduce: opCount {turn:x} sendbuff 0x7f00{channel:08x} count 1048576 datatype 7")
        head = f"{prefix}worker-{rank // 8}:{100 + gpu}:{200 + gpu} [{gpu}] NCCL INFO "
        yield "".join(f"{head}{line}\n" for line in lines)


def timed(*arguments: str) -> tuple[str, float, float, float]:
    """The output, seconds on the clock, seconds of CPU, and the peak of resident MiB."""
    start = time.perf_counter()
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, _, usage = os.wait4(process.pid, 0)
    return output, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--prefix", default="")
    parser.add_argument("--sample", type=Path)
    options = parser.parse_args()
    pieces = repeat(options.sample.read_text()) if options.sample else made_up(options.prefix)
    with tempfile.NamedTemporaryFile("w", suffix=".log") as log:
        size = 0
        while size < options.megabytes * 10**6:
            size += log.write(next(pieces))
        log.flush()
        output, wall, cpu, peak = timed(log.name, "-o", "json")
    facts = json.loads(output)["files"][0]["facts"]
    print(f"{size / 1e6:.0f} MB, {facts['hosts']} hosts, GDR {facts['gdr']}: peak {peak:.0f} MiB")
    print(f"{size / 1e6 / wall:.1f} MB/s by the clock, {size / 1e6 / cpu:.1f} MB per CPU second")
    print(f"--help: {min(timed('--help')[1] for _ in range(5)):.2f} s, the best of 5")


if __name__ == "__main__":
    main()
