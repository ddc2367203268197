"""The manual's examples, run as its pages say, and the manual's links."""

import json
import re
import sys

import pictured
import pytest
from harness import ROOT, functions

DOCS = ROOT / "docs"


def example(bench, name, *arguments):
    return [bench.build / "examples" / name, *map(str, arguments)]


def check(finding, page, kind, culprit):
    """The page shows a report of the same severity, and with the same culprit."""
    assert finding["kind"] == kind
    assert any(culprit in name for name in functions(*finding["culprits"])), finding
    shown = re.search(
        rf"^{finding['severity']}: .*?^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL
    )
    assert shown and culprit in shown[0]


def test_a_first_trace(bench):
    finding = bench.record_hang([sys.executable, DOCS / "examples/hang.py"]).alarm()
    check(finding, "first-trace.md", "deadlock", "store_episode")


def test_a_frozen_job(bench):
    finding = pictured.frozen_job(bench).alarm()
    check(finding, "cases/frozen-job.md", "rank-absent", "save_checkpoint")
    assert finding["culprits"][0]["ranks"] == [3] and "backward" in functions(*finding["victims"])
    assert "load_batches" not in functions(*finding["culprits"], *finding["victims"])


def test_out_of_memory(bench):
    finding = bench.record(example(bench, "out_of_memory"), status=1).alarm()
    check(finding, "cases/out-of-memory.md", "out-of-memory", "evaluate")
    assert "forward" in functions(*finding["victims"])


def test_only_under_the_profiler(bench):
    assert pictured.under_the_profiler(bench, steps=100, status=0).alarms() == []
    alone = bench.record(example(bench, "long_run", 1000))
    profiled = pictured.under_the_profiler(bench)
    check(profiled.alarm(), "cases/under-the-profiler.md", "crash", "append_activity_record")
    difference = json.loads(bench.gputrace("diff", alone.path, profiled.path, "--json").stdout)
    assert difference["endings_differ"] and "injected_tool.so" in difference["explanation"]


def test_a_new_gpu(bench):
    finding = pictured.new_gpu(bench).alarm()
    check(finding, "cases/new-gpu.md", "ptx-compilation", "open_blas")
    assert re.search(r"libcublas\.so\.10 .* sm_30 to sm_75, .* sm_8\d", finding["summary"])


def test_too_many_threads(bench):
    limited = ["bash", "-c", 'ulimit -c 0 -s 8192 -v 1000000; exec "$0"', *example(bench, "too_many_threads")]
    trace = bench.record(limited, {"MALLOC_ARENA_MAX": 1}, status=-6)
    assert "Resource temporarily unavailable" in trace.process.stderr
    finding = trace.findings()[0]
    check(finding, "cases/too-many-threads.md", "limit-exhausted", "Prefetcher::start")
    assert "RLIMIT_AS" in finding["summary"]


def anchors(page):
    headings = re.findall(
        r"^#+ (.*)", re.sub("```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE
    )
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_every_kind_of_finding_is_in_the_manual():
    sources = "".join(file.read_text() for file in (ROOT / "analyzer/diagnoses").glob("*.cpp"))
    kinds = set(re.findall(r'"([a-z]+(?:-[a-z]+)+)"', sources))
    listed = set(re.findall(r"`([a-z-]+)`", (DOCS / "findings.md").read_text()))
    assert len(kinds) > 20 and kinds - listed == set()
