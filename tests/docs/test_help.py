import subprocess
import sys

HEAVY = {"aiohttp", "asyncio", "grpc", "jinja2", "kopf", "kubernetes", "pydantic", "rattler", "rich", "yaml"}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "trainready", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)

    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Commands:" in result.stdout
    assert "trainready.cli.init" in imported
    assert not HEAVY & imported
