"""Jobs with a server that no client calls: `servers.py JOB`."""

import http.server
import queue
import socket
import threading

from stall_parts import consume, run_named, start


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


run_named(globals())
