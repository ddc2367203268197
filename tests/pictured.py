"""The traces that the tests of the page and the exports share, and how to get those files."""

import json
import re
import sys

from harness import ROOT


def python_job(name, *arguments):
    return [sys.executable, ROOT / "tests/scenarios/python/pictured.py", name, *arguments]


def deadlock(bench):
    return bench.record_hang([sys.executable, ROOT / "docs/examples/hang.py"], victims=1)


def odd_names(bench):
    return bench.record_hang(python_job("odd_names", b"</title><b>\xff"))


def eight_workers(bench):
    def all_are_stuck(trace):
        victims = [victim for alarm in trace.alarms() for victim in alarm["victims"]]
        return sum(1 + len(victim.get("other_tids", [])) for victim in victims) == 9

    return bench.record_until(python_job("eight_workers"), all_are_stuck)


def hand_over(bench):
    """The trace, and the ids of the thread that wakes, the process and the thread that are woken."""
    trace = bench.record(python_job("hand_over"))
    return trace, *map(int, trace.process.stdout.split())


def out_of_memory(bench):
    return bench.record([bench.build / "examples/out_of_memory"], status=None)


def write_page(trace, env=None):
    page = trace.bench.folder / "report.html"
    result = trace.bench.gputrace("report", trace.path, "--html", page, env=env)
    assert result.returncode in (0, 1), result.stderr
    return page


def page_data(trace, env=None):
    text = write_page(trace, env).read_text(encoding="utf-8")
    return json.loads(re.search(r'id="data">(.*?)</script>', text)[1])


def export(trace, form):
    file = trace.bench.folder / f"export.{form}"
    assert trace.text("export", "--format", form, "-o", file) == ""
    return file
