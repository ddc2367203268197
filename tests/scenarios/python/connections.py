"""A parent and its worker, with a connection on this host between them: `connections.py JOB`."""

import asyncio
import os
import signal
import socket
import socketserver
import subprocess
import threading
import time

from stall_parts import forking, run_named

LARGE = bytes(64 << 20)


def connect_to(work):
    """The worker, and this end."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        worker = forking.Process(target=lambda: work(socket.create_connection(server.getsockname())))
        worker.start()
        return worker, server.accept()[0]


def send_gradients(connection):
    connection.sendall(LARGE)


def receive_weights(connection):
    connection.recv(1)


def both_send_first():
    _, connection = connect_to(send_gradients)
    connection.sendall(LARGE)


def both_receive_first():
    _, connection = connect_to(receive_weights)
    connection.recv(1)


def first_stage(connection):
    os.read(connection.fileno(), 1)


def second_stage(connection):
    os.read(connection.fileno(), 1)


def join_stages(left, right):
    stages = [
        forking.Process(target=first_stage, args=[left]),
        forking.Process(target=second_stage, args=[right]),
    ]
    for stage in stages:
        stage.start()
    for stage in stages:
        stage.join()


def workers_both_receive_first():
    join_stages(*forking.Pipe())


def workers_both_receive_first_over_tcp():
    with socket.create_server(("127.0.0.1", 0)) as server:
        join_stages(socket.create_connection(server.getsockname()), server.accept()[0])


def joins_before_it_receives():
    worker, connection = connect_to(send_gradients)
    worker.join()
    connection.recv(1)


def sleep_first(connection):
    time.sleep(300)
    connection.recv(1)


def sends_to_a_slow_worker():
    _, connection = connect_to(sleep_first)
    send_gradients(connection)


def awaits_a_slow_worker():
    _, connection = connect_to(sleep_first)
    receive_weights(connection)


def ask(address):
    connection = socket.create_connection(address)
    connection.sendall(b"?")
    connection.recv(1)


class Gateway(socketserver.BaseRequestHandler):
    def handle(self):
        ask(self.server.server_address)


def server_calls_itself():
    server = socketserver.TCPServer(("127.0.0.1", 0), Gateway)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    ask(server.server_address)


def coroutine_calls_its_own_server():
    async def warm_up():
        server = await asyncio.start_server(lambda _, writer: writer.write(b"!"), "127.0.0.1", 0)
        ask(server.sockets[0].getsockname())

    asyncio.run(warm_up())


def ask_after(prepare):
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=lambda: (prepare(), server.accept())).start()
        ask(server.getsockname())


def server_s_thread_dies():
    ask_after(read_config)


def server_is_slow_to_start():
    threading.Thread(target=read_config).start()
    ask_after(lambda: time.sleep(300))


def coroutine_calls_a_server_that_is_slow_to_start():
    async def warm_up():
        ask_after(lambda: subprocess.run(["sleep", "200"], check=True))

    asyncio.run(warm_up())


def read_config():
    raise KeyError("rank")


def worker_dies_before_it_connects():
    with socket.create_server(("127.0.0.1", 0)) as server:
        forking.Process(
            target=lambda: receive_weights(socket.create_connection(server.getsockname()))
        ).start()
        # Last, since each start reaps the children that have ended.
        forking.Process(target=read_config).start()
        return [server.accept() for _ in range(2)]


def worker_dies_before_it_opens_a_fifo():
    os.mkfifo("batches")
    forking.Process(target=read_config).start()
    os.open("batches", os.O_RDONLY)


def server_has_lost_a_handler():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        while True:
            server.accept()
            forking.Process(target=read_config).start()


def update_stats(lock):
    lock.acquire()
    os.kill(os.getpid(), signal.SIGKILL)


def manager_s_client_dies_with_a_lock():
    lock = forking.Manager().Lock()
    worker = forking.Process(target=update_stats, args=[lock])
    worker.start()
    worker.join()
    lock.acquire()


def transfer(source, target, both_hold):
    with source:
        both_hold.wait()
        with target:
            pass


def refund(source, target, both_hold):
    transfer(target, source, both_hold)


def manager_s_locks_are_crossed(manager=None):
    manager = manager or forking.Manager()
    shared = [manager.Lock(), manager.Lock(), forking.Barrier(2)]
    forking.Process(target=refund, args=shared).start()
    transfer(*shared)


def await_turn(turn):
    turn.acquire()


def manager_has_a_bystander_too():
    manager = forking.Manager()
    turn = manager.Semaphore(0)
    forking.Process(target=await_turn, args=[turn]).start()
    manager_s_locks_are_crossed(manager)


run_named(globals())
