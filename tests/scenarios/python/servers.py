"""Jobs with a server on loopback: `servers.py JOB`."""

import asyncio
import concurrent.futures
import contextlib
import ctypes
import http.server
import itertools
import os
import queue
import resource
import signal
import socket
import socketserver
import sys
import threading
import time

from stall_parts import consume, forking, run_named, start


def serve_metrics():
    http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler).serve_forever()


def skip_odd_items(items):
    while True:
        if items.get() % 2 == 0:
            items.task_done()


def submit(task):
    items = queue.Queue()
    start(task, items)
    for item in range(4):
        items.put(item)
    items.join()


def forgets_task_done():
    start(serve_metrics)
    submit(skip_odd_items)


def forgets_task_done_beside_accept():
    start(socket.create_server(("127.0.0.1", 0)).accept)
    submit(skip_odd_items)


def awaits_requests_after_a_warm_up():
    def infer():
        while True:
            results.put(requests.get())

    requests, results = queue.Queue(), queue.Queue()
    start(serve_metrics)
    start(infer)
    requests.put(1)
    consume(results)


def awaits_an_approval():
    def work(items):
        items.get()
        threading.Event().wait()

    start(serve_metrics)
    submit(work)


def hands_work_out_to_clients():
    start(serve_metrics)
    submit(lambda _: None)


def serves_prefetched_items():
    def take_one():
        client, _ = listener.accept()
        client.send(bytes(items.get()))

    items, listener = queue.Queue(1), socket.create_server(("127.0.0.1", 0))
    producer = start(lambda: [items.put(item) for item in range(9)])
    items.get()
    start(take_one)
    producer.join()


def generate(pieces, count):
    for piece in range(count):
        pieces.put(piece)
    raise ValueError("the prompt is too long")


def answer_one_request(answer):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            answer()

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    with socket.create_connection(server.server_address):
        start(server.serve_forever)
        for step in itertools.count():
            if step == 20:
                print("ready", flush=True)
            print(step, file=sys.stderr, flush=True)
            time.sleep(0.1)


def stream(count):
    pieces = queue.Queue()
    start(generate, pieces, count)
    consume(pieces)


def generator_dies_midway():
    answer_one_request(lambda: stream(3))


def generator_dies_at_once():
    answer_one_request(lambda: stream(0))


def task_idles_after_its_helper_died():
    def await_jobs():
        start(lambda: 1 / 0)
        consume(queue.Queue())

    concurrent.futures.ThreadPoolExecutor().submit(await_jobs)
    answer_one_request(lambda: None)


def request_dies_beside_a_shared_consumer():
    records = queue.Queue()
    concurrent.futures.ThreadPoolExecutor().submit(consume, records)
    answer_one_request(lambda: start(generate, records, 1))


def run_batches(requests, most):
    for _ in range(most):
        requests.get().set_result(None)
    requests.get()
    raise ValueError("the shapes differ")


def predict(requests):
    while True:
        reply = concurrent.futures.Future()
        requests.put(reply)
        reply.result()


def batcher_dies():
    requests = queue.Queue()
    start(run_batches, requests, 2)
    answer_one_request(lambda: predict(requests))


def batcher_has_a_slow_twin():
    def take_one():
        requests.get()
        time.sleep(300)

    requests = queue.Queue()
    requests.put(None)
    start(run_batches, requests, 0).join()
    start(take_one)
    answer_one_request(lambda: predict(requests))


def keep_upload(uploads):
    uploads.append(os.open(os.devnull, os.O_RDONLY))


def leaks_until_requests_fail():
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
    uploads = []
    for request in range(300):
        with contextlib.suppress(OSError), socket.socket():
            keep_upload(uploads)
        time.sleep(0 if request < 100 else 0.01)
    print("ready", flush=True)
    time.sleep(300)


def remember(libc):
    libc.malloc(600_000)


# Through libc, since a free-threaded Python has a heap of its own.
def leaks_until_it_is_idle():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    for _ in range(120):
        remember(libc)
        libc.free(ctypes.c_void_p(libc.malloc(600_000)))
        time.sleep(0.006)
    socket.create_server(("127.0.0.1", 0)).accept()


def handle_request():
    lock = threading.Lock()
    with lock, lock:
        pass


def replaces_a_stuck_worker():
    signal.signal(signal.SIGABRT, lambda *_: sys.exit(0))
    worker = forking.Process(target=handle_request)
    worker.start()
    # As a master does, which no wait ties to the worker.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    signal.sigwait([signal.SIGUSR1])
    os.kill(worker.pid, signal.SIGABRT)
    worker.join()
    for step in range(40):
        print(step, file=sys.stderr, flush=True)
        time.sleep(0.1)


def counts_ticks():
    async def serve(ticks=0):
        while ticks < 3000:
            ticks += 1
            await asyncio.sleep(0.1)

    asyncio.run(serve())


run_named(globals())
