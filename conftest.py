"""Fixtures for tests that need more than the repository holds."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# A busy machine must not fail a test.
settings.register_profile("trainready", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("trainready")


@pytest.fixture(scope="session")
def needs_program() -> Callable[[str, str], str]:
    """`needs_program(name, package)` gives a program's path, or skips the test and names its Debian package.

    With TRAINREADY_REQUIRE_PACKAGES=1 the test fails instead, so that CI cannot pass by skipping.
    """

    def find(name: str, package: str) -> str:
        if path := shutil.which(name):
            return path
        message = f"needs {name}, from the Debian package {package}"
        if os.environ.get("TRAINREADY_REQUIRE_PACKAGES") == "1":
            pytest.fail(message, pytrace=False)
        pytest.skip(message)

    return find


@pytest.fixture(scope="session")
def shared() -> Path:
    """The directory beside the checkout with real logs and upstream CRDs, which have their own licences."""
    path = Path(__file__).resolve().parent.parent / "shared"
    if not path.is_dir():
        pytest.skip("needs the field data in ../shared")
    return path
