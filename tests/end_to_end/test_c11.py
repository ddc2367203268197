"""C11's threads, mutexes and conditions get the verdicts that those of pthreads do."""

import signal
import subprocess

import pytest
from harness import functions
from watched import check, record_stall


def test_calls_return_what_they_would(bench):
    command = bench.scenario("c11", "calls")
    assert bench.untraced(command).returncode == 0
    calls = bench.record(command).calls()
    made = {"mtx_init": 3, "mtx_lock": 2, "mtx_unlock": 2, "thrd_create": 2}
    made |= dict.fromkeys(["cnd_wait", "cnd_signal", "cnd_broadcast", "thrd_join", "thrd_detach"], 1)
    failed = dict.fromkeys(["mtx_trylock", "mtx_timedlock", "cnd_timedwait"], 1)
    assert {name: call["count"] for name, call in calls.items()} == made | failed
    assert {name: call["errors"] for name, call in calls.items() if call["errors"]} == failed


@pytest.mark.parametrize(
    ("name", "kind", "culprits", "says"),
    [
        ("deadlock", "deadlock", ["look_up", "evict"], "cache_lock"),
        ("signal_too_early", "lost-wakeup", ["announce"], "before the wait began"),
    ],
)
def test_hang(bench, name, kind, culprits, says):
    check(record_stall(bench, bench.scenario("c11", name)), kind, culprits, says)


@pytest.mark.parametrize("name", ["orders_behind_a_gate", "orders_apart_by_a_join"])
def test_orders_that_cannot_meet(bench, name):
    assert bench.record(bench.scenario("c11", name)).alarms() == []


@pytest.mark.parametrize(
    ("name", "culprit"), [("never_joins", "handle_request"), ("gives_up_elsewhere", "try_to_start")]
)
def test_threads_that_are_never_joined(bench, name, culprit):
    finding = bench.record(bench.scenario("c11", name), status=-signal.SIGABRT).alarm()
    assert finding["kind"] == "limit-exhausted" and culprit in functions(*finding["culprits"])


def test_a_library_s_namesakes_get_none_of_glibc_s_calls(bench):
    versions, library = bench.folder / "versions", bench.folder / "libtiny.so"
    versions.write_text("TINY_1 { global: *; };")
    command = ["gcc", "-x", "c", "-", "-shared", "-fPIC", f"-Wl,--version-script={versions}", "-o", library]
    source = "int mtx_lock(void* m) { return 1; } int thrd_join(long t, int* r) { return 1; }"
    subprocess.run(command, input=source, text=True, check=True)
    trace = bench.record(bench.scenario("c11", "calls"), {"LD_PRELOAD": f"{bench.shim}:{library}"})
    assert trace.calls()["mtx_lock"]["errors"] == 0
