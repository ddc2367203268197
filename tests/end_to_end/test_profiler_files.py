"""Files of nsys and nvprof as inputs. They are built here, with the columns that the real ones have."""

import contextlib
import json
import random
import sqlite3

import pytest

RUNTIME, DRIVER, SYSTEM, TRACING_BEGAN = 0, 1, 27, 31
REPORT = b"NVIDIA Tegra Profiler Report 37166530.\n"


def nsys_export(path, calls, about="META_DATA_EXPORT", pid=4000000):
    """`calls` holds (name, class) or (name, class, result), each a microsecond long."""
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT)")
        database.execute(f"CREATE TABLE {about} (name TEXT, value TEXT)")
        database.execute(f"INSERT INTO {about} VALUES ('EXPORT_PRODUCT_VERSION', '2024.2.1')")
        names = {name: number for number, name in enumerate({call[0] for call in calls})}
        database.executemany("INSERT INTO StringIds (value, id) VALUES (?, ?)", names.items())
        # Last first: rows are in no order.
        for step, (name, kind, *result) in reversed(list(enumerate(calls))):
            table = "CUPTI_ACTIVITY_KIND_RUNTIME" if kind in (RUNTIME, DRIVER) else "OSRT_API"
            database.execute(
                f"CREATE TABLE IF NOT EXISTS {table} (start, end, eventClass, globalTid, nameId, returnValue)"
            )
            row = (step * 2000, step * 2000 + 1000, kind, 1 << 48 | pid << 24 | pid, names[name], sum(result))
            database.execute(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?)", row)
    return path


def nvprof_file(path, runtime, driver=()):
    """Each list holds (CUPTI's number for the function, result)."""
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE StringTable (_id_ INTEGER PRIMARY KEY, value TEXT)")
        for table, calls in (
            ("CUPTI_ACTIVITY_KIND_RUNTIME", runtime),
            ("CUPTI_ACTIVITY_KIND_DRIVER", driver),
        ):
            database.execute(f"CREATE TABLE {table} (cbid, start, end, processId, threadId, returnValue)")
            for step, (number, result) in enumerate(calls):
                start = 1650739306883668204 + step * 2000
                row = (number, start, start + 1000, 4000000, -1132818432, result)
                database.execute(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?)", row)
    return path


def read(bench, command, *inputs, status=0, **options):
    result = bench.gputrace(command, *inputs, "--json", **options)
    assert result.returncode == status, result
    assert bench.gputrace(command, *inputs, **options).returncode == status
    return json.loads(result.stdout)


def results(document):
    return {row["name"]: row["result"] for row in document["counts"]}


@pytest.mark.parametrize("about", ["EXPORT_META_DATA", "META_DATA_EXPORT"])
def test_stats_of_an_nsys_export(bench, about):
    calls = [
        ("profiling started", TRACING_BEGAN),
        ("cudaMalloc_v3020", RUNTIME),
        ("cudaMalloc_v3020", RUNTIME, 2),
    ]
    calls += [
        ("cudaMemcpy_v3020", RUNTIME),
        ("cudaMemcpy_ptds_v7000", RUNTIME),
        ("cudaEventQuery_v3020", RUNTIME, 600),
    ]
    calls += [("cuMemAlloc_v2", DRIVER), ("fork", SYSTEM, 812), ("sem_timedwait", SYSTEM)]
    stats = read(bench, "stats", nsys_export(bench.folder / "no suffix?#%20", calls, about))
    assert stats["calls"] == {
        "cudaMalloc": {"count": 2, "errors": 1, "time_ns": 2000, "partial": False},
        "cudaMemcpy": {"count": 2, "errors": 0, "time_ns": 2000, "partial": False},
        "cudaEventQuery": {"count": 1, "errors": 0, "time_ns": 1000, "partial": False},
        "cuMemAlloc": {"count": 1, "errors": 0, "time_ns": 1000, "partial": True},
        "fork": {"count": 1, "errors": None, "time_ns": 1000, "partial": False},
        "sem_timedwait": {"count": 1, "errors": None, "time_ns": 1000, "partial": True},
    }
    assert (stats["profile"]["tool"], stats["profile"]["version"]) == ("nsys", "2024.2.1")


def test_an_export_with_no_calls_has_no_tables_for_them(bench):
    stats = read(bench, "stats", nsys_export(bench.folder / "idle.sqlite", []))
    assert stats["calls"] == {}
    assert "the file holds no CUDA calls" in stats["blind_spots"]


def test_stats_of_an_nvprof_file(bench):
    file = nvprof_file(bench.folder / "misnamed.sqlite", [(20, 0), (20, 2), (22, 0), (99999, 0)], [(243, 0)])
    counts = {
        name: (call["count"], call["errors"]) for name, call in read(bench, "stats", file)["calls"].items()
    }
    assert counts == {
        "cudaMalloc": (2, 1),
        "cudaFree": (1, 0),
        "cudaFunction99999": (1, 0),
        "cuMemAlloc": (1, 0),
    }


def test_an_input_is_left_as_it_was(bench):
    (bench.folder / "in").mkdir()
    file = nsys_export(bench.folder / "in/report.sqlite", [("\x1b[2J'; DROP TABLE StringIds; --", SYSTEM)])
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA journal_mode = WAL")
    before = (file.read_bytes(), file.stat().st_mtime_ns, file.parent.stat().st_mtime_ns)
    result = bench.gputrace("stats", file)
    assert "\\x1b[2J'; DROP" in result.stdout
    assert (file.read_bytes(), file.stat().st_mtime_ns, file.parent.stat().st_mtime_ns) == before


def test_a_trace_is_checked_only_against_what_the_profiler_records_in_full(bench):
    trace = bench.record(bench.scenario("compared", "threads_and_forks", 0))
    calls = [("pthread_create", SYSTEM)] * 5 + [("pthread_mutex_lock", SYSTEM)] * 2 + [("ioctl", SYSTEM)]
    agreeing = nsys_export(bench.folder / "agreeing.sqlite", calls + [("fork", SYSTEM)] * 3)
    found = results(read(bench, "diff", trace.path, agreeing))
    assert (found["pthread_create"], found["fork"], found["ioctl"]) == ("equal", "equal", "not_recorded")
    assert found["pthread_mutex_lock"] == found["pthread_mutex_unlock"] == "partly_recorded"
    assert "not compared: nsys records only some" in bench.gputrace("diff", trace.path, agreeing).stdout

    lacking = nsys_export(bench.folder / "lacking.sqlite", calls + [("fork", SYSTEM)] * 2)
    assert results(read(bench, "diff", lacking, trace.path, status=1))["fork"] == "different"
    killed = bench.record(bench.scenario("compared", "threads_and_forks", -9), status=-9)
    assert results(read(bench, "diff", lacking, killed.path))["fork"] == "partly_recorded"
    assert (
        results(read(bench, "diff", trace.path, nvprof_file(bench.folder / "a.nvvp", [(20, 0)])))["fork"]
        == "not_recorded"
    )


def test_the_runtime_s_calls_are_checked_in_count_and_order(bench):
    trace = bench.record(bench.scenario("compared", "use_runtime"))
    steps = [("cudaSetDevice_v3020", RUNTIME), ("cudaMalloc_v3020", RUNTIME), ("cudaMemset_v3020", RUNTIME)]
    ending = [("cudaDeviceSynchronize_v3020", RUNTIME), ("cudaFree_v3020", RUNTIME)]
    same = read(bench, "diff", trace.path, nsys_export(bench.folder / "same", steps + ending))
    assert (results(same)["cudaMalloc"], results(same)["cuMemAlloc"]) == ("equal", "partly_recorded")
    assert same["cuda_order"] == {"compared": 5, "partial": False, "divergence": None}
    swapped = read(
        bench, "diff", trace.path, nsys_export(bench.folder / "swapped", steps + ending[::-1]), status=1
    )
    assert swapped["cuda_order"]["divergence"]["after"] == 3


def test_two_profiles(bench):
    first = nvprof_file(bench.folder / "first.nvvp", [(20, 0), (31, 0), (31, 0), (22, 0)])
    second = nvprof_file(bench.folder / "second.nvvp", [(20, 0), (31, 0), (22, 0)])
    assert not read(bench, "diff", first, first)["significant"]
    result = read(bench, "diff", first, second, status=1)
    assert results(result) == {"cudaMalloc": "equal", "cudaFree": "equal", "cudaMemcpy": "different"}
    assert result["cuda_order"]["divergence"]["b"]["next"]["call"] == "cudaFree"


def database_of(*statements):
    def make(path):
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript(";".join(statements))

    return make


def cut_to(size):
    return lambda path: path.write_bytes(nsys_export(path, [("cudaFree", RUNTIME)] * 500).read_bytes()[:size])


ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i AS nameId FROM n"
BAD_INPUTS = {
    "is empty": lambda path: path.touch(),
    "is XML": lambda path: path.write_text('\ufeff<?xml version="1.0"?>\n<sessions/>'),
    "is cut off: it has 10 bytes": cut_to(10),
    "is cut off: it has 8192 bytes": cut_to(8192),
    "is an empty database": database_of("CREATE TABLE gone (x)", "DROP TABLE gone"),
    "not those of nsys or nvprof": database_of("CREATE TABLE bookmarks (url)"),
    "tables are not those": database_of(
        "CREATE TABLE StringIds (id, value)", f"CREATE VIEW OSRT_API AS {ENDLESS}"
    ),
    "form that is not known: no such column": database_of(
        "CREATE TABLE StringIds (id, value)", "CREATE TABLE OSRT_API (x)"
    ),
    "is a damaged database": lambda path: path.write_bytes(
        nsys_export(path, []).read_bytes()[:100] + b"\xff" * 20000
    ),
    "is not a trace": lambda path: path.write_text("epoch 1, loss 0.3\n"),
    "no nsys on the PATH. Where it is installed, run `nsys export --type sqlite": lambda path: (
        path.write_bytes(REPORT)
    ),
}


@pytest.mark.parametrize("message", BAD_INPUTS)
def test_a_bad_input_is_named_with_its_cause(bench, message):
    BAD_INPUTS[message](bench.folder / "bad.nvvp")
    good = nsys_export(bench.folder / "good.sqlite", [])
    for arguments in (["stats", "bad.nvvp"], ["diff", good, "bad.nvvp"]):
        result = bench.gputrace(*arguments, env={"PATH": bench.folder})
        assert (result.returncode, result.stdout) == (2, "")
        assert "bad.nvvp" in result.stderr
        assert message in result.stderr


def test_damage_anywhere_in_a_file_is_survived(bench):
    whole = nsys_export(bench.folder / "whole", [("cudaFree", RUNTIME), ("poll", SYSTEM)] * 200).read_bytes()
    chance = random.Random(8)
    for _ in range(25):
        damaged = bytearray(whole)
        for _ in range(30):
            damaged[chance.randrange(16, len(whole))] = chance.randrange(256)
        (bench.folder / "damaged").write_bytes(damaged)
        assert bench.gputrace("diff", "whole", "damaged").returncode in (0, 1, 2)


def stand_in(bench, name, script):
    """Returns an environment in which `name` is this shell script."""
    (bench.folder / "bin").mkdir(exist_ok=True)
    (bench.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (bench.folder / "bin" / name).chmod(0o755)
    return {"PATH": f"{bench.folder / 'bin'}:/usr/bin:/bin"}


def test_a_report_is_exported_by_nsys_into_a_folder_that_is_removed(bench):
    (bench.folder / "job.nsys-rep").write_bytes(REPORT)
    (bench.folder / "scratch").mkdir()
    export = nsys_export(bench.folder / "export", [("cudaFree_v3020", RUNTIME)])
    env = stand_in(bench, "nsys", f'cp "{export}" "$5"') | {"TMPDIR": bench.folder / "scratch"}
    assert read(bench, "stats", "job.nsys-rep", env=env)["calls"]["cudaFree"]["count"] == 1
    stand_in(bench, "nsys", "echo 'made by a newer version' >&2; exit 1")
    result = bench.gputrace("stats", "job.nsys-rep", env=env)
    assert (result.returncode, result.stderr) == (
        2,
        "gputrace: nsys could not export job.nsys-rep: made by a newer version\n",
    )
    assert list((bench.folder / "scratch").iterdir()) == []


@pytest.mark.parametrize(
    ("profiler", "message"), [("nsys", "cannot find nsys"), ("gdb", "takes nsys or nvprof")]
)
def test_under_names_what_is_wrong(bench, profiler, message):
    result = bench.gputrace("run", "--under", profiler, "--", "/bin/true", env={"PATH": bench.folder})
    assert result.returncode == 2
    assert message in result.stderr


def test_under_passes_on_the_profiler_s_options(bench):
    env = stand_in(bench, "nsys", 'echo "[$LD_PRELOAD]" "$@"')
    result = bench.gputrace("run", "--under", "nsys -t osrt -o mine", "--", "job", "-o", "x", env=env)
    assert result.stdout == f"[] profile -t osrt -o mine --env-var=LD_PRELOAD={bench.shim} job -o x\n"
