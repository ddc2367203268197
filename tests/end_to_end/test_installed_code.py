"""A job whose own code is in site-packages gets the verdicts that it would get from a checkout."""

import shutil
import sys

import pytest
import watched
from harness import functions

PACKAGE = """\
import multiprocessing
import queue
import sys
import threading
import time

first, second = threading.Lock(), threading.Lock()


def forward():
    with first, second:
        time.sleep(0.05)


def backward():
    time.sleep(0.2)
    with second, first:
        pass


def inverts():
    threads = [threading.Thread(target=task) for task in (forward, backward)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def spawns():
    worker = multiprocessing.get_context("spawn").Process(target=inverts)
    worker.start()
    worker.join()


def download(items):
    time.sleep(300)
    items.put(1)


def is_slow():
    items = queue.Queue()
    threading.Thread(target=download, args=(items,)).start()
    threading.Thread(target=items.get).start()
    items.get()


def main():
    globals()[sys.argv[1]]()
"""
CONSOLE_SCRIPT = """\
#!/usr/bin/env python
import sys
from trainer.jobs import main
if __name__ == "__main__":
    sys.exit(main())
"""
ROUTES = ["module", "console script", "variable"]


def installed(folder, route):
    package = folder / "env/site-packages/trainer"
    package.mkdir(parents=True)
    (package / "jobs.py").write_text(PACKAGE)
    (package / "__main__.py").write_text(CONSOLE_SCRIPT)
    (folder / "env/bin").mkdir()
    for script in ("env/bin/fit", "thin.py"):
        (folder / script).write_text(CONSOLE_SCRIPT)
    python = ["env", f"PYTHONPATH={package.parent}", sys.executable, "-B"]
    return {
        "module": [*python, "-m", "trainer"],
        "console script": [*python, folder / "env/bin/fit"],
        "variable": ["env", "GPUTRACE_OWN=models,trainer", *python, folder / "thin.py"],
        "library": [*python, folder / "thin.py"],
    }[route]


@pytest.mark.parametrize("job", ["inverts", "spawns"])
@pytest.mark.parametrize("route", ROUTES)
def test_its_lock_order_is_not_a_library_s(bench, tmp_path, route, job):
    finding = bench.record([*installed(tmp_path, route), job]).alarm()
    assert finding["kind"] == "lock-order-inversion" and "forward (jobs.py:" in finding["summary"]
    assert {"forward", "backward"} <= functions(*finding["culprits"])


def test_a_package_that_is_only_imported_stays_a_library(bench, tmp_path):
    trace = bench.record([*installed(tmp_path, "library"), "inverts"])
    assert [(found["kind"], found["severity"]) for found in trace.findings()] == [
        ("lock-order-inversion", "note")
    ]


def test_the_command_is_enough_where_the_files_have_gone(bench, tmp_path):
    trace = bench.record([*installed(tmp_path, "module"), "inverts"])
    shutil.rmtree(tmp_path / "env")
    assert trace.alarm()["kind"] == "lock-order-inversion"


@pytest.mark.parametrize("route", ROUTES)
def test_its_sleep_is_work(bench, tmp_path, route):
    watched.check_silence(bench, [*installed(tmp_path, route), "is_slow"])
