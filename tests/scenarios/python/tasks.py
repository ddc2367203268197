"""asyncio programs that hang, and ones that only look so: `tasks.py JOB`."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import threading
import time


def parse(shard):
    raise ValueError(f"shard {shard} is corrupt")


async def fetch(items):
    await items.put(1)
    parse(7)


async def next_batch(items):
    return await items.get()


async def consume(items):
    while await next_batch(items):
        pass


async def producer_dies():
    items = asyncio.Queue()
    producer = asyncio.create_task(fetch(items))
    await consume(items)
    await producer


async def one_of_many_gathered_dies():
    items = asyncio.Queue()
    await asyncio.gather(fetch(items), *(consume(items) for _ in range(40)), return_exceptions=True)


async def failure_is_handled():
    items = asyncio.Queue()
    producer = asyncio.create_task(fetch(items))
    with contextlib.suppress(ValueError):
        await producer
    await consume(items)


async def swap(first, second):
    async with first:
        await asyncio.sleep(0.01)
        async with second:
            pass


async def locks_are_crossed():
    locks = [asyncio.Lock(), asyncio.Lock()]
    await asyncio.wait([asyncio.create_task(swap(*order)) for order in (locks, locks[::-1])])


async def locks_are_crossed_after_a_failure():
    warm_up = asyncio.create_task(fetch(asyncio.Queue()))
    await locks_are_crossed()
    await warm_up


async def batches(items):
    while True:
        yield await items.get()


async def iterates_over_nothing():
    async for _ in batches(asyncio.Queue()):
        pass


async def task_is_never_done():
    items = asyncio.Queue()
    consumer = asyncio.create_task(consume(items))
    await items.put(1)
    await items.join()
    consumer.cancel()


def start_loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def waits_for_another_thread_s_loop():
    asyncio.run_coroutine_threadsafe(producer_dies(), start_loop()).result()


def standstill_beside_an_idle_loop():
    start_loop()
    threading.Barrier(2).wait()


async def serves_for_ever():
    workers = [asyncio.create_task(consume(asyncio.Queue()))]
    await asyncio.Event().wait()
    await asyncio.gather(*workers)


async def awaits_a_stop_signal():
    items = asyncio.Queue()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, items.put_nowait, None)
    await consume(items)


async def feed_after(pause):
    items = asyncio.Queue()

    async def feed():
        await pause
        await items.put(None)

    tasks = [asyncio.create_task(feed()), asyncio.create_task(fetch(items))]
    await consume(items)
    await asyncio.gather(*tasks)


async def producer_sleeps():
    await feed_after(asyncio.sleep(300))


async def producer_is_in_an_executor():
    await feed_after(asyncio.to_thread(time.sleep, 300))


async def producer_waits_for_a_child():
    await feed_after((await asyncio.create_subprocess_exec("sleep", "300")).wait())


async def is_fed_by_a_thread():
    items = asyncio.Queue()
    threading.Timer(300, asyncio.get_running_loop().call_soon_threadsafe, (items.put_nowait, None)).start()
    await consume(items)


def watch_folder(feed):
    while True:
        if os.path.exists("request"):
            feed()
        time.sleep(0.05)


async def is_fed_by_a_poll():
    items, loop = asyncio.Queue(), asyncio.get_running_loop()
    threading.Thread(
        target=watch_folder, args=(lambda: loop.call_soon_threadsafe(items.put_nowait, 1),)
    ).start()
    await consume(items)


async def is_fed_by_an_alarm():
    items = asyncio.Queue()
    asyncio.get_running_loop().add_signal_handler(signal.SIGALRM, items.put_nowait, None)
    await consume(items)


def is_joined_for_a_while():
    server = threading.Thread(target=asyncio.run, args=(iterates_over_nothing(),))
    server.start()
    server.join(300)


async def is_fed_by_a_socket():
    items = asyncio.Queue()
    async with await asyncio.start_server(lambda *_: items.put(None), "127.0.0.1", 0):
        await consume(items)


async def leaves_a_child_s_output_unread():
    child = await asyncio.create_subprocess_exec("seq", "1000000", stdout=asyncio.subprocess.PIPE)
    await child.wait()


async def start_with_pipes(script):
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec("sh", "-c", script, stdin=pipe, stdout=pipe, stderr=pipe)


async def leaves_both_pipes_unread():
    child = await start_with_pipes("seq 1000000")
    await child.wait()


async def reads_only_stdout():
    child = await start_with_pipes("seq 1000000 >&2; echo done")
    await child.stdout.read()


async def writes_all_before_it_reads():
    child = await start_with_pipes("exec cat")
    child.stdin.write(bytes(10_000_000))
    await child.stdin.drain()


async def reads_from_a_slow_child():
    child = await start_with_pipes("sleep 300; echo done")
    await feed_after(child.stdout.read())


async def writes_to_a_slow_child():
    child = await start_with_pipes("sleep 300; cat")
    await child.communicate(bytes(10_000_000))


async def reads_a_socket_beside_a_full_pipe():
    await start_with_pipes("seq 1000000")
    with socket.create_server(("127.0.0.1", 0)) as server:
        orders, _ = await asyncio.open_connection(*server.getsockname())
        await orders.read()


async def reads_a_child_s_output_later():
    async def read():
        await asyncio.sleep(300)
        await child.stdout.read()

    child = await asyncio.create_subprocess_exec("seq", "1000000", stdout=asyncio.subprocess.PIPE)
    await asyncio.gather(child.wait(), read())


async def serves_beside_a_child():
    async with await asyncio.start_server(lambda *_: None, "127.0.0.1", 0):
        await leaves_a_child_s_output_unread()


if __name__ == "__main__":
    signal.alarm(300)
    if coroutine := globals()[sys.argv[1]]():
        asyncio.run(coroutine)
