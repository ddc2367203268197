"""`export`, with SQLite itself. tests/clients/test_perfetto.py reads the other format."""

import random
import re
import sqlite3

import pictured
from harness import ROOT

MANUAL = (ROOT / "docs/pictures.md").read_text(encoding="utf-8")


def database(trace):
    connection = sqlite3.connect(pictured.export(trace, "sqlite"))
    assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert connection.execute("PRAGMA foreign_key_check").fetchall() == []
    return lambda query, *values: connection.execute(query, values).fetchall()


def test_the_manual_has_every_column_and_its_queries_work(bench):
    query = database(pictured.out_of_memory(bench))
    documented = {
        table: re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", columns))
        for table, columns in re.findall(r"^\| `(\w+)` \|[^|]*\|(.*)\|$", MANUAL, re.MULTILINE)
    }
    assert documented == {
        table: [name for (name,) in query("SELECT name FROM pragma_table_info(?)", table)]
        for (table,) in query("SELECT name FROM sqlite_master WHERE type = 'table'")
    }
    examples = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
    assert examples and all(query(example) for example in examples)


def test_the_tables_agree_with_the_commands(bench):
    trace = pictured.out_of_memory(bench)
    query = database(trace)
    assert query(
        "SELECT time_ns, tid, call, result, bytes, function FROM events "
        "LEFT JOIN frames ON frames.stack = events.stack AND depth = 0 ORDER BY events.rowid"
    ) == [
        (e["time_ns"], e["tid"], e["call"], e["result"], e.get("bytes"), e["stack"][0]["function"])
        for e in trace.events()
    ]
    assert dict(query("SELECT name, count FROM calls")) == {n: c["count"] for n, c in trace.calls().items()}
    assert query("SELECT kind, summary FROM findings") == [
        (f["kind"], f["summary"]) for f in trace.findings()
    ]
    assert query("SELECT sum(live) FROM sites WHERE resource = 'device_memory'") == [
        (trace.json("leaks")["devices"][0]["bytes"],)
    ]


def test_a_deadlock_is_a_cycle_of_rows_and_its_names_stay_text(bench):
    query = database(pictured.odd_names(bench))
    edges = query("SELECT waiter, blocker FROM wait_edges JOIN waits ON thread = waiter WHERE is_deadlocked")
    assert len(edges) == 2 and edges[0] == edges[1][::-1]
    assert query("SELECT count(*) FROM run") == [(1,)]
    assert query("SELECT 1 FROM frames WHERE function LIKE '%''); DROP TABLE run;--%'")
    assert query("SELECT command FROM processes")[0][0].count(r"\xff") == 1


def test_a_release_wakes_the_thread_or_process_that_waited(bench):
    trace, main, child, thread = pictured.hand_over(bench)
    query = database(trace)
    wake_ups = query(
        "SELECT a.tid, b.tid, cause FROM wake_ups "
        "JOIN threads a ON a.id = waker JOIN threads b ON b.id = woken"
    )
    assert {
        (main, child, "start"),
        (main, child, "sem_post"),
        (child, main, "exit"),
        (main, thread, "start"),
        (main, thread, "threading.Lock.release"),
    } <= set(wake_ups)
    assert not {(a, b) for a, b, _ in wake_ups} & {(child, thread), (thread, child)}
    assert query("SELECT * FROM wake_ups WHERE sent_ns > received_ns") == []


def test_ranks_keep_their_hosts(bench):
    query = database(pictured.ranks_on_hosts(bench, hosts=2, each=2))
    rows = query("SELECT rank, host FROM processes WHERE rank IS NOT NULL ORDER BY rank")
    assert rows == [(0, "node0"), (1, "node0"), (2, "node1"), (3, "node1")]


def test_misuse(bench):
    trace = bench.record(bench.scenario("calls", "mutexes"))
    for options, reason in [
        (["-o", "file"], "--format"),
        (["--format", "sqlite"], "--output"),
        (["--format", "csv", "-o", "file"], "perfetto"),
        (["--format", "sqlite", "-o", "/dev/null"], "regular file"),
        (["--format", "perfetto", "-o", "/dev/full"], "No space"),
    ]:
        result = bench.gputrace("export", trace.path, *options)
        assert result.returncode == 2 and reason in result.stderr
    assert not (bench.folder / "file").exists()


def test_damaged_traces_crash_neither_the_exports_nor_the_page(bench):
    trace = bench.record_hang(bench.scenario("hangs", "held_at_fork_of_grandparent"))
    originals = {file: file.read_bytes() for file in sorted(trace.path.rglob("*.gpt"))}
    used = {file: [i for i in range(16, len(data)) if data[i]] for file, data in originals.items()}
    commands = [
        ["report", "--html"],
        *(["export", "--format", form, "-o"] for form in ("perfetto", "sqlite")),
    ]
    chance = random.Random(5)
    for attempt in range(24):
        for file, original in originals.items():
            damaged = bytearray(original)
            for offset in chance.sample(used[file], 6):
                damaged[offset + chance.randrange(-3, 1)] = chance.choice([0, 1, 0x7F, 0xFF])
            file.write_bytes(damaged)
        assert bench.gputrace(*commands[attempt % 3], "file", trace.path).returncode in (0, 1, 2)
