"""A loop whose source is gone or has been edited may have a deadline, and gets no alarm."""

import os
import subprocess
import sys
import time

import pytest
import watched

HELPER_AWAITS_A_DEADLINE = """\
import concurrent.futures, os, sys, threading, time
reply = concurrent.futures.Future()
def flush_later():
    began = time.time()
    while True:
        if time.time() - began > 300:
            break
        time.sleep(0.02)
    reply.set_result(1)
threading.Thread(target=flush_later, daemon=True).start()
exec(os.environ["CHANGE"])
reply.result()
"""
MAIN_AWAITS_A_DEADLINE = """\
import os, time
end = time.time() + 300
exec(os.environ["CHANGE"])
while time.time() < end:
    time.sleep(0.02)
"""
POLLS_IN_VAIN = """\
import os, time
is_ready = False
while not is_ready:
    time.sleep(0.02)
"""
# Files are stamped with a coarse clock.
EDIT = "time.sleep(0.05); text = open('job.py').read(); open('job.py', 'w').write('\\n' * 5 + text)"
SERVICE = """\
#include <pthread.h>
#include <signal.h>
#include <unistd.h>
static volatile sig_atomic_t running = 1;
static volatile long steps;
static void stop(int) { running = 0; }
static void* load(void*) { return nullptr; }
extern "C" void take_steps() {
    for (steps = 0; steps < 100000; ++steps) usleep(20000);
}
int main() {
    pthread_t loader;
    pthread_create(&loader, nullptr, load, nullptr);
    signal(SIGTERM, stop);
    while (running) usleep(20000);
}
"""


def written(bench, text):
    (bench.folder / "job.py").write_text(text)
    return "job.py"


def compiled(bench, output, *options):
    output.parent.mkdir(parents=True, exist_ok=True)
    source = bench.folder / "service.cpp"
    source.write_text(SERVICE)
    subprocess.run(["g++", "-pthread", *options, source, "-o", output], check=True)
    source.unlink()
    return output


@pytest.mark.parametrize("text", [HELPER_AWAITS_A_DEADLINE, MAIN_AWAITS_A_DEADLINE], ids=["helper", "main"])
@pytest.mark.parametrize("change", [EDIT, "os.unlink('job.py')"], ids=["edited", "deleted"])
def test_a_deadline_may_come(bench, text, change):
    watched.check_silence(bench, ["env", f"CHANGE={change}", sys.executable, written(bench, text)])


@pytest.mark.parametrize(("change", "is_said"), [(EDIT, True), ("", False)], ids=["edited", "unchanged"])
def test_the_report_says_that_a_file_has_changed(bench, change, is_said):
    text = "import os, time\nexec(os.environ['CHANGE'])\nraise ValueError\n"
    trace = bench.record([sys.executable, written(bench, text)], {"CHANGE": change}, status=1)
    assert ("job.py has changed since the program began" in trace.text("report")) == is_said


def test_a_relative_name_is_found_from_the_job_s_directory(bench):
    runner = "import runpy, sys; runpy.run_path(sys.argv[1])"
    trace = watched.record_stall(bench, [sys.executable, "-c", runner, written(bench, POLLS_IN_VAIN)])
    watched.check(trace, "poll", [], "while not is_ready")


@pytest.mark.parametrize("lines", ["-g", "-g0"])
def test_a_native_loop_may_await_its_handler(bench, lines):
    watched.check_silence(bench, [compiled(bench, bench.folder / "service", lines)])


def test_an_installed_extension_s_count_is_progress(bench):
    library = compiled(bench, bench.folder / "site-packages/solver/libsolver.so", "-shared", "-fPIC")
    job = written(bench, "import ctypes, sys\nctypes.CDLL(sys.argv[1]).take_steps()\n")
    watched.check_silence(bench, [sys.executable, job, library])


def test_a_time_that_is_yet_to_come_is_no_edit(bench):
    job = written(bench, POLLS_IN_VAIN)
    os.utime(bench.folder / job, (time.time() + 3600,) * 2)
    watched.check(watched.record_stall(bench, [sys.executable, job]), "poll", [], "while not is_ready")
