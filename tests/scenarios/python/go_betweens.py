"""Jobs that wait through an event loop's threads, a Manager or a pool: `go_betweens.py JOB`."""

import asyncio
import concurrent.futures
import contextlib
import multiprocessing.managers
import multiprocessing.pool
import os
import queue
import signal
import socket
import subprocess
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
    # From Python 3.12 it waits five minutes here, and for ever at exit.
    asyncio.constants.THREAD_JOIN_TIMEOUT = None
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


def await_own_event(_):
    threading.Event().wait()


def manager_is_polled_for_a_stuck_task():
    poll_manager(await_own_event)


def await_own_timer(_):
    is_due = threading.Event()
    threading.Timer(300, is_due.set).start()
    is_due.wait()


def manager_is_polled_for_a_task_with_a_timer():
    poll_manager(await_own_timer)


def await_own_executor(_):
    concurrent.futures.ThreadPoolExecutor(1).submit(time.sleep, 300).result()


def manager_is_polled_for_a_task_with_an_executor():
    poll_manager(await_own_executor)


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


def report_metrics():
    raise ConnectionError("no endpoint for metrics")


def poll_for_long():
    left = 2000
    while left:
        left -= 1
        time.sleep(0.1)


def loop_s_task_dies_beside_an_idle_thread():
    async def produce():
        parse(1)

    async def ask():
        tasks = [asyncio.to_thread(consume, queue.Queue()), produce()]
        tasks = [asyncio.create_task(task) for task in tasks]
        await asyncio.Queue().get()

    asyncio.run(ask())


def loop_has_an_idle_thread_beside_a_slow_one():
    async def work():
        await asyncio.gather(asyncio.to_thread(consume, queue.Queue()), asyncio.to_thread(poll_for_long))

    start(report_metrics)
    asyncio.run(work())


def loop_s_engine_lives():
    def engine(loop, requests):
        while True:
            loop.call_soon_threadsafe(requests.get().set_result, 0)

    async def ask():
        start(engine, asyncio.get_running_loop(), queue.Queue())
        await asyncio.get_running_loop().create_future()

    start(report_metrics)
    asyncio.run(ask())


def loop_s_notifier_dies():
    def produce(loop, has_items):
        loop.call_soon_threadsafe(has_items.notify, parse(1))

    async def ask():
        has_items = asyncio.Condition()
        start(produce, asyncio.get_running_loop(), has_items)
        async with has_items:
            await has_items.wait()

    asyncio.run(ask())


def manager_s_worker_awaits_its_parent_s_handler():
    items = forking.Manager().Queue()
    consumer = forking.Process(target=consume, args=(items,))
    consumer.start()
    signal.signal(signal.SIGTERM, lambda *_: items.put(None))
    consumer.join()


def manager_has_an_address_for_outsiders():
    manager = multiprocessing.managers.SyncManager("jobs.sock", ctx=forking)
    manager.start()
    items = manager.Queue()
    consumer = forking.Process(target=consume, args=(items,))
    consumer.start()
    consumer.join()


def manager_is_asked_about_a_trainer_after_a_lost_task():
    items = forking.Manager().Queue()
    pool = forking.Pool(2)
    pool.apply_async(is_killed, (0,)).wait(0.2)
    forking.Process(target=produce_slowly, args=(items,)).start()
    while True:
        with contextlib.suppress(queue.Empty):
            items.get(timeout=0.1)


def map_with_back_pressure(pool, task):
    def read_shards():
        for shard in range(20):
            room.acquire()
            yield shard

    room = threading.Semaphore(2)
    for _ in pool.imap(task, read_shards()):
        room.release()


def await_reply(_):
    queue.Queue().get()


def pool_s_input_waits_for_a_stuck_task():
    map_with_back_pressure(forking.Pool(2), await_reply)


def pool_s_input_waits_for_a_slow_task():
    start(report_metrics)
    map_with_back_pressure(multiprocessing.pool.ThreadPool(2), lambda shard: shard or poll_for_long())


def load_first_slowly(shard):
    time.sleep(0.05)
    return shard or poll_for_long()


def pool_s_callback_waits_for_a_slow_task():
    start(report_metrics)
    items = queue.Queue()
    pool = multiprocessing.pool.ThreadPool(2)
    for shard in range(5):
        pool.apply_async(load_first_slowly, (shard,), callback=items.put)
    consume(items)


def executor_has_an_idle_worker_beside_a_slow_one():
    start(report_metrics)
    executor = concurrent.futures.ThreadPoolExecutor(2)
    list(concurrent.futures.as_completed([executor.submit(load_first_slowly, shard) for shard in range(5)]))


def executor_s_tasks_fill_a_queue_slowly():
    start(report_metrics)
    items = queue.Queue()
    executor = concurrent.futures.ThreadPoolExecutor(2)
    for shard in range(5):
        executor.submit(lambda shard: items.put(load_first_slowly(shard)), shard)
    consume(items)


def executor_s_feeder_dies():
    def feed():
        for shard in range(2):
            executor.submit(items.put, parse(shard))

    items = queue.Queue()
    executor = concurrent.futures.ThreadPoolExecutor(2)
    start(feed)
    consume(items)


def simple_queue_s_producer_is_slow():
    def produce():
        for shard in (1, 0):
            items.put(load_first_slowly(shard))

    start(report_metrics)
    items = queue.SimpleQueue()
    start(produce)
    consume(items)


def simple_queue_s_producer_dies():
    items = queue.SimpleQueue()
    start(generate, items)
    consume(items)


def watch_folder(shards):
    def download(shard):
        items.put(parse(shard))

    def watch():
        while True:
            while shards:
                start(download, shards.pop())
            time.sleep(0.1)
            shards.extend(name for name in os.listdir() if name.endswith(".shard"))

    items = queue.Queue()
    start(watch)
    consume(items)


def watcher_may_start_more_threads():
    watch_folder([0])


def watcher_may_start_more_threads_after_a_death():
    watch_folder([0, 1])


def worker_is_killed_after_its_thread_died():
    def work():
        start(report_metrics).join()
        is_killed(0)

    results = forking.Queue()
    forking.Process(target=work).start()
    results.get()


def pipe_s_pump_dies():
    def pump():
        for line in child.stdout:
            parse(int(line))

    child = subprocess.Popen(["yes", "1"], stdout=subprocess.PIPE)
    start(pump)
    child.wait()


def threads_exit_as_meant():
    for status in (None, 0):
        start(sys.exit, status).join()


if __name__ == "__main__":
    run_named(globals())
