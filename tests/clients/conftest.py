"""These tests are run by tests/product, which starts the server and the site that they reach."""

import os
import subprocess

import pytest


@pytest.fixture
def stockade():
    def run(*arguments):
        command = [os.environ["STOCKADE_TEST_BINARY"], *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    return run


@pytest.fixture
def create():
    from e2b import Sandbox

    assert os.environ["E2B_API_URL"].startswith("http://127.0.0.1:")
    made = []

    def create(*arguments, kind=Sandbox, **options):
        made.append(kind.create(*arguments, **options))
        return made[-1]

    yield create
    for sandbox in made:
        sandbox.kill()
