"""Jobs that wait through an event loop's threads, a Manager or a pool: `go_betweens.py JOB`."""

import asyncio
import contextlib
import multiprocessing.pool
import os
import queue
import signal
import socket
import sys
import threading
import time

from stall_parts import consume, forking, run_named, start


def parse(shard):
    if shard == 1:
        raise ValueError("shard 1 is corrupt")
    time.sleep(0.05)
    return shard


def next_token(tokens):
    return tokens.get()


async def stream(tokens):
    while await asyncio.to_thread(next_token, tokens) is not None:
        pass


def generate(tokens):
    for shard in range(2):
        tokens.put(parse(shard))


def loop_s_producer_dies():
    tokens = queue.Queue()
    start(generate, tokens)
    asyncio.run(stream(tokens))


def loop_gets_no_sentinel():
    tokens = queue.Queue()
    tokens.put(0)
    asyncio.run(stream(tokens))


def loop_cannot_close():
    async def give_up():
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(stream(tokens), 0.1)

    tokens = queue.Queue()
    tokens.put(0)
    asyncio.run(give_up())


def loop_s_engine_dies():
    def engine(loop, future):
        loop.call_soon_threadsafe(future.set_result, parse(1))

    async def ask():
        future = asyncio.get_running_loop().create_future()
        start(engine, asyncio.get_running_loop(), future)
        await future

    asyncio.run(ask())


def loop_awaits_ctrl_c():
    async def serve():
        await asyncio.to_thread(threading.Event().wait)

    asyncio.run(serve())


def loop_awaits_its_handler():
    tokens = queue.Queue()
    tokens.put(0)
    signal.signal(signal.SIGTERM, lambda *_: tokens.put(None))
    asyncio.run(stream(tokens))


def accept_requests(items):
    items.put(0)
    with socket.create_server(("127.0.0.1", 0)) as server:
        items.put(server.accept()[1])


def loop_s_producer_awaits_a_client():
    tokens = queue.Queue()
    start(accept_requests, tokens)
    asyncio.run(stream(tokens))


def produce_slowly(items):
    items.put(0)
    time.sleep(200)
    items.put(None)


def loop_s_producer_is_slow():
    tokens = queue.Queue()
    start(produce_slowly, tokens)
    asyncio.run(stream(tokens))


def join_consumer_of_manager(produce):
    items = forking.Manager().Queue()
    consumer = forking.Process(target=consume, args=(items,))
    consumer.start()
    produce(items)
    consumer.join()


def manager_gets_no_sentinel():
    join_consumer_of_manager(lambda items: items.put(0))


def manager_s_producer_is_slow():
    join_consumer_of_manager(lambda items: forking.Process(target=produce_slowly, args=(items,)).start())


def manager_s_producer_awaits_a_client():
    join_consumer_of_manager(lambda items: start(accept_requests, items))


def manager_s_event_awaits_ctrl_c():
    forking.Manager().Event().wait()


def report(items, shard):
    items.put(shard)


def manager_s_queue_is_full():
    items = forking.Manager().Queue(2)
    forking.Pool(2).starmap(report, [(items, shard) for shard in range(6)])


def log_result(lock):
    with lock, lock:
        pass


def manager_s_lock_is_taken_twice():
    forking.Pool(1).apply(log_result, (forking.Manager().Lock(),))


def is_killed(_):
    os.kill(os.getpid(), signal.SIGKILL)


def poll_manager(*tasks):
    items = forking.Manager().Queue()
    pool = forking.Pool(2)
    results = [pool.apply_async(task, (items,)) for task in tasks]
    while not all(result.ready() for result in results):
        with contextlib.suppress(queue.Empty):
            items.get(timeout=0.1)


def manager_is_polled_for_a_lost_task():
    poll_manager(is_killed)


def manager_is_polled_for_a_slow_task():
    poll_manager(is_killed, produce_slowly)


def read_requests(items):
    while (item := items.get()) is not None:
        yield item


def pool_s_input_never_ends():
    items = queue.Queue()
    items.put(0)
    with forking.Pool(2) as pool:
        list(pool.imap(abs, read_requests(items)))


def pool_s_input_keeps_it_from_ending():
    items = queue.Queue()
    items.put(0)
    with forking.Pool(2) as pool:
        next(pool.imap(abs, read_requests(items)))
        time.sleep(0.1)


def pool_s_input_is_slow():
    items = queue.Queue()
    start(produce_slowly, items)
    with forking.Pool(2) as pool:
        list(pool.imap(abs, read_requests(items)))


def convert(shard):
    converted.put(parse(shard))


def map_fails_before_its_last_chunk():
    global converted
    converted = forking.Queue()
    pool = forking.Pool(2)
    pool.map_async(convert, range(3))
    for _ in range(3):
        converted.get()


def verify(shard):
    if shard == 1:
        sys.exit("shard 1 is corrupt")


def pool_s_thread_exits():
    list(multiprocessing.pool.ThreadPool(2).imap(verify, range(4)))


def one_of_a_batch_of_threads_dies():
    def download(shard):
        items.put(parse(shard))

    items = queue.Queue()
    for shard in range(3):
        start(download, shard)
    for _ in range(3):
        items.get()


def threads_exit_as_meant():
    for status in (None, 0):
        start(sys.exit, status).join()


if __name__ == "__main__":
    run_named(globals())
