"""Waits that time out once the test says so, and ranks that wait: `timeouts.py JOB`.

PyTorch's functions are stand-ins. tests/clients/test_launchers.py has the real ones.
"""

import concurrent.futures
import http.server
import os
import queue
import signal
import subprocess
import sys
import time

from stall_parts import forking, run_named, start


def stand_in(file, source, **names):
    names |= {"time": time}
    exec(compile(source, f"/site-packages/torch/{file}", "exec"), names)
    return names.popitem()[1]


fetch = stand_in("utils/data/_utils/fetch.py", "def fetch(get_item): return get_item()")
get_data = stand_in("utils/data/dataloader.py", "def _get_data(wait): return wait()")
barrier = stand_in("distributed/distributed_c10d.py", "def barrier(): time.sleep(300)")


def time_out_on_request(error):
    """A real timeout would race with the monitor. This one is raised where the main thread waits."""
    signal.signal(signal.SIGURG, stand_in("timer.py", "def on_timer(*_): raise error", error=error))


def load_audio():
    time.sleep(300)


def await_a_batch(message):
    time_out_on_request(RuntimeError(message))
    forking.Process(target=time.sleep, args=(300,), daemon=True).start()
    forking.Process(target=fetch, args=(load_audio,), daemon=True).start()
    get_data(forking.Queue().get)


def loader_times_out():
    await_a_batch("DataLoader timed out after 4 seconds")


def loader_fails_otherwise():
    await_a_batch("the loss is not finite")


def result_times_out():
    with forking.Pool(2) as pool:
        pool.apply_async(load_audio).get(6)


def decode(_):
    signal.raise_signal(signal.SIGKILL)


def task_is_lost():
    with forking.Pool(2) as pool:
        pool.apply_async(evaluate)
        pool.apply_async(decode, [0]).get(6)


def upload():
    time.sleep(8)


def future_times_out_beside_another_executor():
    concurrent.futures.ThreadPoolExecutor(1).submit(upload)
    concurrent.futures.ProcessPoolExecutor(1, forking).submit(nap).result(6)


def nap():
    time.sleep(8)


def read_shards(shards):
    shards.put(0)
    load_audio()


def relay(shards, batches):
    while True:
        batches.put(shards.get())


def first_stage_is_stuck():
    shards, batches = queue.Queue(), queue.Queue()
    start(read_shards, shards)
    start(relay, shards, batches)
    while True:
        batches.get(timeout=6)


def asks_for_one_too_many():
    shards, batches = queue.Queue(), queue.Queue()
    start(relay, shards, batches)
    shards.put(0)
    while True:
        batches.get(timeout=6)


def loader_s_worker_raises():
    worker = forking.Process(target=int, args=("label",))
    worker.start()
    worker.join()
    get_data(
        stand_in("timer.py", f"def fail(): raise RuntimeError('worker {worker.pid} exited unexpectedly')")
    )


def evaluate():
    while True:
        sum(range(100_000))


requests = queue.Queue()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        requests.put(self.path)


def serve():
    start(http.server.HTTPServer(("127.0.0.1", 0), Handler).serve_forever)
    requests.get()


def serve_beside_a_prefetcher():
    start(http.server.HTTPServer(("127.0.0.1", 0), Handler).serve_forever)
    batches = queue.Queue()
    start(batches.put, 0)
    while True:
        batches.get()


def sync():
    time_out_on_request(RuntimeError("[gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 4000ms"))
    barrier()


def launch():
    """As torchrun does, it stops rank 0 when rank 1 has failed."""
    first, second = (
        subprocess.Popen(
            [sys.executable, "-B", __file__, job], env=os.environ | {"RANK": str(rank), "WORLD_SIZE": "2"}
        )
        for rank, job in enumerate([sys.argv[2], "sync"])
    )
    print(second.pid, flush=True)
    second.wait()
    first.terminate()
    first.wait()
    sys.exit(1)


run_named(globals())
