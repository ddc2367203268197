"""The rank that fails first is blamed, and not those that echo it."""

import os
import re
import signal
import sys

import pytest
import watched
from harness import PATIENCE, PYTHONS, ROOT, functions

LAUNCHERS = ["torchrun", "shell", "tee"]


def severity_under(launcher):
    return "warning" if launcher == "tee" else "error"


def record(bench, fault, launcher):
    job = [sys.executable, "-B", ROOT / "tests/scenarios/python/launched.py", fault]
    script = 'ulimit -c 0; "$@" | tee' if launcher == "tee" else 'ulimit -c 0; exec "$@"'
    return bench.record(["sh", "-c", script, "sh", *job], {"LAUNCHER": launcher}, status=None)


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize("fault", ["raises", "raises_and_aborts_at_exit", "raises_and_is_stopped_at_exit"])
def test_its_exception(bench, fault, launcher):
    finding = record(bench, fault, launcher).alarm()
    assert (finding["kind"], finding["severity"]) == ("uncaught-exception", severity_under(launcher))
    assert "KeyError in load_batch" in finding["summary"]


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize(
    ("fault", "says"), [("is_killed", "SIGKILL"), ("stops_early", "exited with status 0")]
)
def test_its_end(bench, fault, says, launcher):
    finding = record(bench, fault, launcher).alarm()
    assert says in finding["summary"] and finding["severity"] == severity_under(launcher)
    assert "all_reduce" not in functions(*finding["culprits"])
    assert fault == "stops_early" or fault in functions(*finding["culprits"])


@pytest.mark.parametrize("launcher", ["torchrun", "shell"])
def test_a_preemption_is_no_fault(bench, launcher):
    trace = record(bench, "is_preempted", launcher)
    assert trace.alarms() == []
    for finding in trace.findings():
        assert "SignalException" not in finding["summary"] or finding["advice"].startswith("Nothing")


def test_a_failed_command_s_number_is_called_its_status(bench):
    script = "import subprocess; subprocess.run(['sh', '-c', 'exit 7'], check=True)"
    assert "exit status 7" in bench.record([sys.executable, "-c", script], status=1).alarm()["summary"]


def test_a_sweep_may_end_with_a_trial_that_fails(bench):
    assert record(bench, "raises", "sweep").alarms() == []


@pytest.mark.parametrize(
    ("last", "says"), [("1 / 0", "ZeroDivisionError"), ("exit(3)", "CalledProcessError")]
)
def test_a_failure_that_the_job_went_on_from_is_not_the_cause(bench, last, says):
    script = f"""
import subprocess, sys
subprocess.run([sys.executable, "-c", "import flash_attention"])
subprocess.run([sys.executable, "-c", {last!r}], check=True)
"""
    assert says in bench.record([sys.executable, "-c", script], status=1).alarm()["summary"]


@pytest.mark.parametrize("python", PYTHONS)
def test_a_failed_command_is_named(bench, python):
    script = "import pathlib, subprocess as s; s.run(['false', '-i', pathlib.Path(), *'bcdefgh'], check=True)"
    summary = bench.record([python, "-c", script], status=1).alarm()["summary"]
    assert summary.endswith("exit status 1, false -i ... b c d e f ...")


@pytest.mark.parametrize("python", PYTHONS)
def test_a_path_in_bytes_is_named(bench, python):
    summary = bench.record([python, "-c", r"open(b'/no/such/\xff')"], status=1).alarm()["summary"]
    assert "No such file or directory: /no/such/" in summary


# A code object as Cython makes one for a traceback.
CYTHON = """
def check(): raise KeyError("label")
check.__code__ = check.__code__.replace(co_name="frames._libs.index.get_loc", co_filename="index.pyx")
def load_labels(): check()
load_labels()
"""


@pytest.mark.parametrize(("own", "place"), [(None, "load_labels"), ("frames", "frames._libs.index.get_loc")])
def test_cython_s_frames_are_a_library_s(bench, own, place):
    trace = bench.record([sys.executable, "-c", CYTHON], {"GPUTRACE_OWN": own}, status=1)
    assert f"KeyError in {place} " in trace.alarm()["summary"]


def test_a_rank_s_exit_is_found_after_its_ring_has_wrapped(bench):
    assert "gives_up" in functions(*record(bench, "gives_up", "torchrun").alarm()["culprits"])


def test_a_rank_s_worker_is_blamed_for_the_rank_s_exception(bench):
    finding = record(bench, "loses_a_worker", "torchrun").alarm()
    assert finding["kind"] == "worker-died" and "is_killed" in functions(*finding["culprits"])


LOSES_A_WORKER = """
import multiprocessing, sys
def load_audio():
    sys.exit({status})
worker = multiprocessing.get_context("fork").Process(target=load_audio)
worker.start()
worker.join()
{then}
"""
AS_A_DATA_LOADER = "raise RuntimeError(f'DataLoader worker (pid(s) {worker.pid}) exited unexpectedly')"
NEXT_TRIAL = """
def trial():
    {}
results, end = multiprocessing.Pipe()
multiprocessing.get_context("fork").Process(target=trial).start()
end.close()
results.recv()
"""


@pytest.mark.parametrize(
    ("status", "then", "kind", "culprit"),
    [
        ("'no decoder'", AS_A_DATA_LOADER, "worker-died", "load_audio"),
        ("'no decoder'", "raise EOFError('ran out of input')", "uncaught-exception", "<module>"),
        ("'no decoder'", NEXT_TRIAL.format("import os; os.kill(os.getpid(), 9)"), "worker-died", "trial"),
        ("'no decoder'", NEXT_TRIAL.format("pass"), "uncaught-exception", "_recv"),
        (128 + signal.SIGTERM, AS_A_DATA_LOADER, "uncaught-exception", "<module>"),
    ],
)
def test_a_worker_s_exit_is_blamed_for_the_exception_that_tells_of_it(bench, status, then, kind, culprit):
    script = LOSES_A_WORKER.format(status=status, then=then)
    finding = bench.record([sys.executable, "-c", script], status=1).alarm()
    assert (finding["kind"], finding["culprits"][0]["stack"][0]["function"]) == (kind, culprit)


def test_workers_that_all_get_sigterm_from_outside_are_no_fault(bench):
    script = """
import os, signal
signal.signal(signal.SIGTERM, lambda *_: None)
workers = [os.posix_spawnp("sleep", ["sleep", "100"], os.environ) for _ in range(2)]
print("ready", flush=True)
for worker in workers:
    os.waitpid(worker, 0)
raise RuntimeError("DataLoader worker exited unexpectedly")
"""
    trace, env = bench.new_trace()
    process = bench.start([sys.executable, "-c", script], env)
    bench.await_line(process)
    watched.await_true(lambda: len(trace.json("stats")["run"]["processes"]) == 3)
    os.killpg(process.pid, signal.SIGTERM)
    assert process.wait(PATIENCE) == 1
    assert trace.alarms() == []


def test_a_pipe_hides_the_failure_of_the_job_but_a_probe_is_none(bench):
    def record_script(script):
        return bench.record(["sh", "-c", script, sys.executable])

    assert record_script('"$0" -c "import time; time.sleep(1); 1 / 0" | tee').alarm()["severity"] == "warning"
    assert record_script('"$0" -c "import flash_attention"; sleep 2; exit').alarms() == []


FAILS = '"$0" -c "import time; time.sleep(0.5); 1 / 0"'


@pytest.mark.parametrize(
    ("script", "status", "severities"),
    [
        (f'{FAILS} || "$0" -c pass; exit', 0, []),
        (f'{FAILS}; "$0" -c pass; exit 3', 3, []),
        ('"$0" -c "while True: print(1)" | head -1', 0, []),
        (f"{FAILS}; grep -q memory /dev/null; exit 1", 1, ["error"]),
    ],
)
def test_a_script_goes_on_or_only_tidies_up(bench, script, status, severities):
    trace = bench.record(["sh", "-c", script, sys.executable], status=status)
    assert [finding["severity"] for finding in trace.alarms()] == severities


def test_it_is_named_by_its_rank(bench):
    assert re.search(r"Process \d+ is rank \d\.$", record(bench, "raises", "torchrun").alarm()["summary"])


def script_in(bench, name, text):
    path = bench.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("python", PYTHONS)
def test_a_worker_s_exception_comes_before_the_broken_link(bench, python):
    script = script_in(
        bench, "job.py", "import multiprocessing\nmultiprocessing.get_context('spawn').Manager()\n"
    )
    finding = bench.record([python, script], status=1).alarm()
    assert "a new process before the current process" in finding["summary"]
    assert "__main__" in finding["advice"]


def test_an_end_of_file_need_not_be_a_worker_s(bench):
    job = """
import multiprocessing, pickle
plotter = multiprocessing.get_context("fork").Process(target=lambda: 1 / 0)
plotter.start(), plotter.join()
pickle.loads(b"")
"""
    assert "EOFError" in bench.record([sys.executable, "-c", job], status=1).alarm()["summary"]


CLEAN_UP = """
import signal
def work(save):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        save("/nowhere/checkpoint")
"""


@pytest.mark.parametrize("python", PYTHONS)
def test_a_clean_up_that_fails_after_ctrl_c_counts_only_if_it_is_the_program_s(bench, python):
    def record_with(folder, save="open"):
        module = script_in(bench, f"{folder}/mapper.py", CLEAN_UP)
        job = [python, "-B", "-c", f"import mapper; mapper.work({save})"]
        return bench.record(job, {"PYTHONPATH": module.parent}, status=1)

    assert record_with("site-packages", "lambda path: open(path)").alarm()["kind"] == "uncaught-exception"
    assert record_with("site-packages").alarms() == []
    assert record_with("own").alarm()["summary"].endswith("): No such file or directory: /nowhere/checkpoint")


def test_a_manager_with_more_threads_is_not_the_rank(bench):
    script = """
import multiprocessing
shared = multiprocessing.Manager().list()
for _ in range(5):
    client = multiprocessing.get_context("fork").Process(target=lambda: shared.append(1))
    client.start()
    client.join()
raise KeyError("label")
"""
    rank = {"RANK": 0, "WORLD_SIZE": 2, "TORCHELASTIC_RUN_ID": "none", "MASTER_ADDR": "127.0.0.1"}
    assert bench.record([sys.executable, "-c", script], rank, 1).alarm()["summary"].endswith("is rank 0.")


def test_a_worker_that_left_is_blamed_though_its_pool_has_replaced_it(bench):
    script = """import multiprocessing, sys, time
def featurize():
    sys.exit("bad record")
forking = multiprocessing.get_context("fork")
worker = forking.Process(target=featurize)
worker.start()
worker.join()
forking.Process(target=time.sleep, args=[60], daemon=True).start()
time.sleep(0.2)
raise RuntimeError("One of the subprocesses has abruptly died during map operation.")
"""
    finding = bench.record([sys.executable, "-c", script], status=1).alarm()
    assert finding["kind"] == "worker-died" and "featurize" in functions(finding["culprits"][0])


LINGERS = """
import queue, signal, threading
signal.alarm(300)
def save(checkpoints): checkpoints.get(timeout=200)
threading.Thread(target=save, args=[queue.Queue()]).start()
def train(): return {}["lr"]
train()
"""


@pytest.mark.parametrize("python", PYTHONS)
def test_an_exception_is_the_cause_though_the_exit_still_waits(bench, python):
    trace, process = watched.start(bench, [python, "-c", LINGERS])
    watched.await_snapshots(trace, 2)
    finding = watched.end(bench, trace, process).alarm()
    assert "KeyError in train" in finding["summary"] and "did not exit" in finding["summary"]


def test_an_executor_s_task_that_exits_with_success_is_named(bench):
    script = """
import concurrent.futures, multiprocessing, os
def skip_shard(): os._exit(0)
concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")).submit(skip_shard).result()
"""
    finding = bench.record([sys.executable, "-c", script], status=1).alarm()
    assert finding["kind"] == "worker-died" and "skip_shard" in functions(*finding["culprits"])


DAEMON_IN_CPP = """
import ctypes, sys, threading, time
class Slow:
    def __del__(self, sleep=time.sleep): sleep(5)
def start_prefetcher():
    gil = ctypes.pythonapi.PyGILState_Ensure, ctypes.pythonapi.PyGILState_Release
    threading.Thread(target=ctypes.CDLL(sys.argv[1]).keep_taking_the_gil, args=gil, daemon=True).start()
start_prefetcher()
time.sleep(0.2)
sys.modules["model"] = Slow()
"""


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="later versions leave such a thread hanging")
def test_a_daemon_that_the_exit_ends_inside_cpp(bench):
    command = [sys.executable, "-c", DAEMON_IN_CPP, bench.build / "scenarios/takes_the_gil.so"]
    finding = bench.record(command, status=-signal.SIGABRT).alarm()
    assert "Python ended it" in finding["summary"] and "start_prefetcher" in functions(finding["culprits"][0])


RESTARTS = """
import os, signal, subprocess, sys, threading
class ChildFailedError(Exception):
    pass
for attempt in range(2):
    waiter = subprocess.Popen(["sleep", "300"], start_new_session=True)
    subprocess.run([sys.executable, "-c", "def connect(): raise OSError('refused')\\nconnect()"])
    os.killpg(waiter.pid, signal.SIGTERM)
    waiter.wait()
for _ in range(5000):
    with threading.Lock():
        pass
raise ChildFailedError("Signal 15 (SIGTERM) received")
"""


def test_a_launcher_that_stops_groups_at_each_restart_was_not_told_to_stop(bench):
    finding = bench.record([sys.executable, "-c", RESTARTS], status=1).alarm()
    assert "OSError in connect" in finding["summary"]


def test_a_ray_worker_that_exits_is_blamed_for_the_actor_s_death(bench):
    worker = script_in(bench, "workers/default_worker.py", "import os\ndef step(): os._exit(3)\nstep()")
    script = f"""
import subprocess, sys
class ActorDiedError(Exception):
    pass
subprocess.run([sys.executable, {str(worker)!r}])
raise ActorDiedError
"""
    finding = bench.record([sys.executable, "-c", script], status=1).alarm()
    assert finding["kind"] == "worker-died" and "step" in functions(*finding["culprits"])


C10D = """
import os
def init_process_group(pipe): os.read(pipe, 1)
def all_reduce(pipe): os.read(pipe, 1); raise RuntimeError("[gloo] Connection closed by peer")
"""
LATE_RANK = """
import glob, os, sys, time
from torch.distributed import distributed_c10d as c10d
def training_step(): raise ValueError("bad batch")
if os.environ["RANK"] == "0":
    c10d.init_process_group(0)
    c10d.all_reduce(0)
polls = 1000
while not glob.glob(os.environ["GPUTRACE_DIR"] + "/*/snapshot-*.json") and polls < 7000:
    time.sleep(0.01)
    polls += 1
os.write(1, b"x")
training_step()
"""


def test_a_rank_is_not_shown_in_a_wait_that_it_had_left(bench):
    (bench.folder / "site-packages/torch").mkdir(parents=True)
    script_in(bench, "site-packages/torch/distributed/distributed_c10d.py", C10D)
    job = [sys.executable, "-B", script_in(bench, "job.py", LATE_RANK)]
    env = watched.STALL | {"WORLD_SIZE": 2, "PYTHONPATH": bench.folder / "site-packages"}
    trace = bench.record(["sh", "-c", 'RANK=1 "$@" | RANK=0 "$@"', "sh", *job], env, status=1)
    watched.await_true(lambda: not watched.monitors_of(trace))
    assert "training_step" in functions(*trace.alarm()["culprits"])
    assert "init_process_group" not in trace.text("report")
