"""The traces that the tests of the page and the exports share, and how to get those files."""

import json
import re
import sys

import watched
from harness import HOST, ROOT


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


def frozen_job(bench):
    env = {"LD_LIBRARY_PATH": bench.build / "simulated", "SIMULATED_CUDA_DEVICES": 4, "GPUTRACE_STALL": 2}

    def is_frozen(trace):
        return trace.calls().get("ncclAllReduce", {}).get("count") == 53 * 4 * 4 - 1 and trace.alarms()

    command = [sys.executable, ROOT / "docs/examples/frozen_job.py"]
    return bench.record_until(command, is_frozen, env | {"TMPDIR": bench.folder})


def under_the_profiler(bench, steps=1000, status=-11):
    tool = bench.build / "scenarios/injected_tool.so"
    env = {"LD_PRELOAD": f"{bench.shim}:{tool}", "CUDA_INJECTION64_PATH": tool, "TOOL_FAULT": "overflow"}
    return bench.record([bench.build / "examples/long_run", str(steps)], env, status=status)


def new_gpu(bench):
    env = {"LD_LIBRARY_PATH": bench.build / "ptx", "GPUTRACE_STALL": 1}
    return bench.record_until([bench.build / "examples/new_gpu"], lambda trace: trace.alarms(), env)


def ranks_on_hosts(bench, hosts=4, each=8):
    """Rank 2 stays away. All run here, and their files are then given to hosts node0, node1..."""
    command = bench.scenario("ranks", "skips", hosts * each)
    trace, process = watched.start(bench, command, {"TMPDIR": bench.folder, "GPUTRACE_STALL": 1})
    watched.await_true(
        lambda: "rank 2 never entered it" in " ".join(watched.text_of(trace, "verdict-*").split())
    )
    watched.end(bench, trace, process)
    ranks = {pid: number for host in page_data(trace)["ranks"]["hosts"] for number, pid, _ in host["ranks"]}
    for image in trace.path.glob("*/*.gpt"):
        with image.open("r+b") as file:
            file.seek(HOST)
            file.write(b"node%d\0" % (ranks.get(int(image.name.split("-")[0]), 0) // each))
    return trace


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
