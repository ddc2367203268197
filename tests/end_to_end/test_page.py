"""What `report --html` decides to show. tests/clients/test_browser.py checks how that looks and behaves."""

import itertools
import os
import re
import stat
import sys

import pictured
import pytest


def innermost_own(data, stack):
    frames = [data["frames"][index] for index in data["stacks"][stack]]
    return next(frame for frame in frames if frame.get("own"))


def test_a_deadlock_is_drawn_as_its_cycle_with_no_box_on_another(bench):
    data = pictured.page_data(pictured.deadlock(bench))
    boxes, arrows = data["waits"]["boxes"], data["waits"]["arrows"]
    cycle = {i: box["code"].strip() for i, box in enumerate(boxes) if box["on_cycle"]}
    assert sorted(cycle.values()) == ["with buffer_lock:", "with weights_lock:"]
    heavy = [arrow for arrow in arrows if arrow["highlighted"]]
    assert {(arrow["from"], arrow["to"]) for arrow in heavy} == set(itertools.permutations(cycle))
    for arrow in heavy:
        waiting, holding = (innermost_own(data, exhibit["stack"]) for exhibit in arrow["exhibits"])
        assert {waiting["name"], holding["name"]} == {"store_episode", "update_policy"}
    for a, b in itertools.combinations(boxes + arrows, 2):
        assert any(abs(a["at"][i] - b["at"][i]) + 1 >= (a["size"][i] + b["size"][i]) / 2 for i in (0, 1))


def test_workers_with_one_fault_are_one_box_and_lead_to_a_holder_that_is_gone(bench):
    data = pictured.page_data(pictured.eight_workers(bench))
    boxes = data["waits"]["boxes"]
    links = {
        tuple(boxes[arrow[end]]["place"].split()[0] for end in ("from", "to"))
        for arrow in data["waits"]["arrows"]
        if arrow["highlighted"]
    }
    assert {("eight_workers", "load_batch"), ("load_batch", "refresh_index")} <= links
    (workers,) = (box for box in boxes if box["place"].startswith("load_batch"))
    assert workers["title"].endswith("and 7 more") and workers["mark"] == "victim"
    processes = [row for row in data["lanes"]["rows"] if row["is_process"]]
    assert [row["creator"] for row in processes] == [None] + [0] * 8
    assert all(any(bar.get("unfinished") for bar in row["bars"]) for row in processes)


def test_the_memory_chart_adds_up_to_the_ledger_and_marks_the_limit_and_the_failure(bench):
    trace = pictured.out_of_memory(bench)
    data = pictured.page_data(trace)
    chart = data["charts"]["list"][0]
    (device,) = trace.json("leaks")["devices"]
    at_failure = [series["levels"][chart["peak"]] for series in chart["series"]]
    assert chart["explains_verdict"] and chart["series"][0]["label"].startswith("evaluate")
    assert at_failure[0] == trace.alarm()["culprits"][0]["bytes"]
    assert sum(at_failure) == sum(amount for _, amount, _ in chart["flame"]) == device["bytes"]
    assert chart["limit"]["level"] == device["capacity"]
    assert chart["failure"]["caption"] == "cuMemAlloc of 128 MiB failed"


def test_the_lock_order_graph_keeps_the_cycle_among_many_locks(bench):
    trace = bench.record(bench.scenario("lock_orders", "among_many_short_lived_locks"))
    graph = pictured.page_data(trace)["locks"]
    heavy = [(arrow["from"], arrow["to"]) for arrow in graph["arrows"] if arrow["highlighted"]]
    assert sorted(heavy) == [(0, 1), (1, 0)]
    assert len(graph["arrows"]) + graph["omitted"] == len(trace.json("locks")["edges"])


@pytest.mark.parametrize("dot", [None, "echo '{\"bb\": 3'", "echo '{}'; exit 1"])
def test_without_a_working_graphviz_the_graph_is_kept_but_not_laid_out(bench, dot):
    if dot is not None:
        (bench.folder / "dot").write_text(f"#!/bin/sh\n{dot}\n")
        (bench.folder / "dot").chmod(0o755)
    trace = bench.record(bench.scenario("lock_orders", "mutexes"))
    graph = pictured.page_data(trace, {"PATH": bench.folder})["locks"]
    assert graph["size"] is None and len(graph["arrows"]) == 2


def test_names_bring_no_markup_and_the_page_refers_to_nothing_else(bench):
    text = pictured.write_page(pictured.odd_names(bench)).read_text(encoding="utf-8")
    assert "DROP TABLE" in text and "\x1b" not in text and "\u202e" not in text
    assert [text.count(tag) for tag in ("<script", "</script", "<img", "<!--", "</title")] == [2, 2, 0, 0, 1]
    assert set(re.findall(r"https?://[^\"]*|url\([^#]", text)) == {"http://www.w3.org/2000/svg"}


def test_only_source_code_is_quoted(bench):
    (bench.folder / "notes").write_text("private\n" * 30)
    (bench.folder / "link.py").symlink_to("notes")
    for name in ("notes", "link.py"):
        job = [sys.executable, "-c", f"exec(compile('1 / 0', {name!r}, 'exec'))"]
        text = pictured.write_page(bench.record(job, status=1)).read_text(encoding="utf-8")
        assert f"{name}:1" in text and "private" not in text


def test_a_crowded_run_still_makes_a_small_page(bench):
    page = pictured.write_page(bench.record(pictured.python_job("crowd")))
    assert page.stat().st_size < 5_000_000


def test_a_page_is_written_whole_or_not_at_all(bench):
    trace = bench.record(bench.scenario("calls", "mutexes"))
    for place, reason in [
        ("missing/page.html", "No such file"),
        (".", "directory"),
        ("/dev/full", "No space"),
    ]:
        result = bench.gputrace("report", trace.path, "--html", place)
        assert result.returncode == 2 and f"cannot write {place}" in result.stderr and reason in result.stderr

    older = bench.folder / "older.html"
    older.write_text("older")
    older.chmod(0o600)
    assert bench.gputrace("report", "missing", "--html", older).returncode == 2
    assert older.read_text() == "older"
    assert bench.gputrace("report", trace.path, "--html", older).returncode == 0
    assert older.read_text(encoding="utf-8").endswith("</html>\n")
    assert stat.S_IMODE(older.stat().st_mode) == 0o600
    assert sorted(os.listdir(bench.folder)) == ["older.html", trace.path.name]
