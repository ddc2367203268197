import signal
from pathlib import Path

import pytest
from harness import Bench


def pytest_addoption(parser):
    parser.addoption("--build", default="build", help="the folder that make built into")


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, and the tests' programs would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def build(request):
    return Path(request.config.getoption("--build")).resolve()


@pytest.fixture
def bench(build, tmp_path):
    """A folder in which to run programs under the shim. Whatever still runs afterwards is killed."""
    bench = Bench(build, tmp_path)
    yield bench
    bench.close()


@pytest.fixture
def heap_sampling(bench):
    bench.settings["GPUTRACE_HEAP"] = 1
