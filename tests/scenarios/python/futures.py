"""Tasks whose futures keep their exceptions: `futures.py JOB`."""

import asyncio
import concurrent.futures
import contextlib
import multiprocessing.pool
import queue
import signal
import socket
import threading
import time

from stall_parts import beat, consume, forking, run_named, start

Threads = concurrent.futures.ThreadPoolExecutor


def awaits_cancelled_futures():
    executor = Threads(1)
    trials = [executor.submit(time.sleep, 0.05) for _ in range(100)]
    for _ in concurrent.futures.as_completed(trials):
        executor.shutdown(wait=False, cancel_futures=True)


def parse(shard):
    raise ValueError(f"shard {shard} is corrupt")


def produce(items, count=3):
    for item in range(count):
        items.put(item)
    parse(7)
    items.put(None)


def warm_up(is_ready):
    parse(7)
    is_ready.set()


def producer_raises():
    items = queue.Queue()
    with Threads(2) as pool:
        pool.submit(produce, items)
        consume(items)


def producer_raises_beside_heartbeat():
    start(beat)
    producer_raises()


def producer_raises_after_many_handled():
    with Threads(2) as pool:
        for shard in range(2000):
            assert pool.submit(parse, -shard).exception() is not None
    producer_raises()


def producer_raises_in_a_thread_pool():
    items = queue.Queue()
    multiprocessing.pool.ThreadPool(2).apply_async(produce, (items,))
    consume(items)


def producer_raises_in_a_process_pool():
    items = forking.Manager().Queue()
    with forking.Pool(1) as pool:
        pool.apply_async(produce, (items,))
        consume(items)


def producer_raises_in_a_process_executor():
    items = forking.Manager().Queue()
    with concurrent.futures.ProcessPoolExecutor(1, forking) as pool:
        pool.submit(produce, items)
        consume(items)


def event_is_never_set():
    is_ready = threading.Event()
    with Threads(1) as pool:
        pool.submit(warm_up, is_ready)
        is_ready.wait()


def consumer_s_result_is_awaited_first():
    items = queue.Queue()
    with Threads(2) as pool:
        for future in [pool.submit(consume, items), pool.submit(produce, items, 0)]:
            future.result()


def leaves_the_pool_with_an_exception():
    items = queue.Queue()
    with Threads(1) as pool:
        pool.submit(consume, items)
        produce(items)


def joins_in_finally():
    items = queue.Queue()
    consumer = start(consume, items)
    try:
        produce(items)
    finally:
        consumer.join()


def hangs_in_a_fallback():
    try:
        parse(7)
    except ValueError:
        items = queue.Queue()
        items.put(1)
        items.join()


def waits_out_the_manager_s_timeout():
    items = forking.Manager().Queue()
    with forking.Pool(1) as pool:
        pool.apply_async(parse, (7,))
        items.get(timeout=200)


def failure_is_handled_before_another_hang():
    items = queue.Queue()
    with Threads(1) as pool, contextlib.suppress(ValueError):
        pool.submit(parse, 7).result()
    items.put(1)
    start(items.get).join()
    items.join()


def forget_sentinel(items):
    items.put(1)


def unrelated_task_fails_before_another_hang():
    items = queue.Queue()
    Threads(1).submit(parse, 7)
    start(forget_sentinel, items)
    consume(items)


def serves_after_a_failure():
    Threads(1).submit(parse, 7)
    start(socket.create_server(("127.0.0.1", 0)).accept)
    threading.Event().wait()


def awaits_its_handler_after_a_failure():
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    Threads(1).submit(parse, 7)
    stop.wait()


def waits_for_the_next_round():
    stop = threading.Event()
    with Threads(1) as pool:
        pool.submit(parse, 7)
        stop.wait(200)


def another_producer_is_slow():
    items = queue.Queue()
    with Threads(2) as pool:
        pool.submit(produce, items)
        pool.submit(lambda: (time.sleep(200), items.put(None)))
        consume(items)


def nobody_asks():
    with Threads(1) as pool:
        pool.submit(parse, "\N{SNOWMAN}" * 5000)


def all_are_asked_for():
    for executor in (Threads(2), concurrent.futures.ProcessPoolExecutor(1, forking)):
        with executor, contextlib.suppress(ValueError):
            executor.submit(parse, 1).exception()
            executor.submit(parse, 2).result()
    for pool in (forking.Pool(1), multiprocessing.pool.ThreadPool(1)):
        with pool, contextlib.suppress(ValueError):
            result = pool.apply_async(parse, (3,))
            result.wait()
            result.get()


def asyncio_takes_the_outcome():
    async def handle():
        with contextlib.suppress(ValueError):
            await asyncio.to_thread(parse, 1)
        with concurrent.futures.ThreadPoolExecutor() as executor:
            finished = executor.submit(parse, 2)
        with contextlib.suppress(ValueError):
            await asyncio.wrap_future(finished)

    asyncio.run(handle())


if __name__ == "__main__":
    run_named(globals())
