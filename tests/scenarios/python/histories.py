"""A fault, or none, beside what any long job has been through: `histories.py JOB BEFORE BETWEEN`."""

import concurrent.futures
import contextlib
import ctypes
import http.server
import mmap
import os
import queue
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from stall_parts import consume, forking, run_named, start, write_shard

MAP_NORESERVE = 0x4000


def nothing():
    pass


def kills_a_worker():
    worker = forking.Process(target=time.sleep, args=(300,))
    worker.start()
    worker.kill()
    worker.join()


def loses_a_worker():
    worker = forking.Process(target=signal.raise_signal, args=(signal.SIGKILL,))
    worker.start()
    worker.join()


def kills_a_helper():
    helper = subprocess.Popen(["sleep", "300"])
    time.sleep(0.1)
    helper.kill()
    helper.wait()


def handles_preemption():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))


def probes_for_a_plugin():
    subprocess.run([sys.executable, "-c", "import no_such_plugin"], check=False, capture_output=True)


def runs_failing_helpers():
    for _ in range(20):
        subprocess.run(["false"], check=False)


def ping():
    raise ConnectionError("telemetry is down")


def loses_a_thread():
    start(ping).join()


def fails_many_tasks():
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        for _ in range(10):
            executor.submit(ping)


def runs_many_threads():
    for _ in range(2200):
        start(int).join()


def runs_many_threads_and_loses_one():
    runs_many_threads()
    loses_a_thread()


def warm_up(is_warm):
    ping()
    is_warm.set()


def loses_a_thread_and_works_on():
    start(warm_up, threading.Event()).join()
    works_for_long()


def loses_threads_in_many_ways():
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    for number in range(1100):
        start(eval(compile("lambda: 1 / 0", f"<check {number}>", "eval"))).join()


def loses_many_workers():
    for _ in range(20):
        loses_a_worker()


def hears_from_a_worker_and_works_on():
    answers = forking.Queue()
    worker = forking.Process(target=report_size, args=(answers,))
    worker.start()
    answers.get()
    worker.join()
    works_for_long()


def report_size(answers):
    answers.put(1)


def serves_metrics():
    start(http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler).serve_forever)


def reports_by_timers():
    print("alive", file=sys.stderr, flush=True)
    timer = threading.Timer(0.1, reports_by_timers)
    timer.daemon = True
    timer.start()


def sleeps():
    time.sleep(1.5)


def works_for_long(steps=110):
    with open(os.devnull, "w") as log:
        for step in range(steps):
            print(step, file=log, flush=True)
            time.sleep(0.1)


def gives_up_on_a_trial():
    trial = subprocess.Popen([sys.executable, "-c", "import os; os.read(os.pipe()[0], 1)"])
    while not any(
        "has stalled" in log.read_text() for log in Path(os.environ["GPUTRACE_DIR"]).glob("*/*.log")
    ):
        time.sleep(2)
    trial.send_signal(signal.SIGINT)
    trial.wait()
    works_for_long(40)


def uses_many_pools():
    for _ in range(40):
        with forking.Pool(1) as pool:
            pool.map(abs, [1])


def spreads_its_locks():
    """Over more addresses than can be watched."""
    libc, step = ctypes.CDLL(None), 128 << 10
    memory = mmap.mmap(-1, 16500 * step, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
    first = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for address in range(first, first + len(memory), step):
        libc.sem_init(ctypes.c_void_p(address), 0, 0)


def has_all_of_these():
    for event in (terminates_a_worker, gives_up_on_a_pool, drops_an_item, loses_a_thread):
        event()


def loses_a_helper_to_a_crash():
    subprocess.run(["sh", "-c", "ulimit -c 0; kill -SEGV $$"], check=False)


def terminates_a_worker():
    worker = forking.Process(target=time.sleep, args=(300,))
    worker.start()
    worker.terminate()
    worker.join()
    lock = threading.Lock()
    for _ in range(5000):  # until its ring has wrapped
        write_shard(lock)


def gives_up_on_a_pool():
    with forking.Pool(1) as pool:
        pool.apply_async(decode, (0,)).wait(0.5)


def drops_an_item():
    items = forking.Queue()
    items.put(lambda: 0)
    time.sleep(0.2)
    items.close()
    items.join_thread()


def reopens_semaphores():
    libc = ctypes.CDLL(None)
    libc.sem_open.restype = ctypes.c_void_p
    name = b"/gputrace-test-%d" % os.getpid()
    for _ in range(20):
        for call in (libc.sem_wait, libc.sem_post):
            semaphore = ctypes.c_void_p(libc.sem_open(name, os.O_CREAT, 0o600, 1))
            call(semaphore)
            libc.sem_close(semaphore)
    libc.sem_unlink(name)


between = globals()[sys.argv[3]]


def prefetch(items):
    items.put(1)
    raise ValueError("corrupt record")


def polls_for_a_checkpoint():
    while not os.path.exists("last.ckpt"):
        time.sleep(0.05)


def producer_dies(produce=prefetch):
    items = queue.Queue()
    start(produce, items).join()
    between()
    consume(items)


def prefetch_with_a_destructor(items):
    """As a library's thread-local state has, which runs after the thread has been joined."""
    libc, key = ctypes.CDLL(None), ctypes.c_uint()
    libc.pthread_key_create(ctypes.byref(key), libc.usleep)
    libc.pthread_setspecific(key, ctypes.c_void_p(40_000))
    prefetch(items)


def producer_dies_slowly():
    items = queue.Queue()
    start(prefetch_with_a_destructor, items).join()
    between()
    consume(items)


def task_dies():
    items = queue.Queue()
    executor = concurrent.futures.ThreadPoolExecutor(1)
    concurrent.futures.wait([executor.submit(prefetch, items)])
    between()
    consume(items)


def decode(_):
    sys.exit("bad header")


def worker_exits():
    pool = forking.Pool(1)
    result = pool.apply_async(decode, (0,))
    time.sleep(0.3)
    between()
    result.get()


def reader_loses_its_decoder():
    def read():
        for line in decoder.stdout:
            items.put(line)

    items = queue.Queue()
    decoder = subprocess.Popen(["sh", "-c", "echo 1; sleep 0.2; kill -9 $$"], stdout=subprocess.PIPE)
    start(read)
    consume(items)


def loader_dies_before_it_is_ready():
    ready = threading.Event()
    start(prefetch, queue.Queue())
    ready.wait()


def leaves_output_unread():
    subprocess.Popen(["seq", "1000000"], stdout=subprocess.PIPE).wait()


def fails_beside_a_consumer():
    start(consume, queue.Queue(), daemon=False)
    between()
    raise ValueError("loss is NaN")


def awaits_its_stop_signal():
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    stop.wait()


def awaits_its_sentinel():
    orders = queue.Queue()
    signal.signal(signal.SIGTERM, lambda *_: orders.put(None))
    orders.get()


def sleeps_until_its_stop_signal():
    state = {"running": True}
    signal.signal(signal.SIGTERM, lambda *_: state.update(running=False))
    while state["running"]:
        time.sleep(0.05)


def read_shard(out):
    out.put(Path("absent.tar").read_bytes())


def producer_dies_at_once():
    producer_dies(read_shard)


def send_rollouts(items):
    items.put(1)


def producer_process_returns():
    items = forking.Queue()
    forking.Process(target=send_rollouts, args=(items,)).start()
    consume(items)


def save(outer, inner, meeting):
    with outer:
        meeting.wait()
        write_shard(inner)


def deadlocks():
    """With locks in memory that has had none."""
    first, second = [threading.Lock() for _ in range(20_000)][-2:]
    meeting = threading.Barrier(2)
    start(save, first, second, meeting)
    save(second, first, meeting)


def inverts_its_order():
    first, second = threading.Lock(), threading.Lock()
    save(first, second, threading.Barrier(1))
    save(second, first, threading.Barrier(1))


def take_and_close(lock):
    lock.acquire()
    ctypes.CDLL(None).sem_close(ctypes.c_void_p(lock._semlock.handle))


def worker_closes_what_it_holds():
    lock = forking.Lock()
    write_shard(lock)
    worker = forking.Process(target=lambda: (take_and_close(lock), os._exit(1)))
    worker.start()
    worker.join()
    write_shard(lock)


def await_a_turn():
    threading.Semaphore(0).acquire()


def later_worker_is_stuck():
    between()
    results = forking.Queue()
    forking.Process(target=await_a_turn).start()
    results.get()


def result_is_missed_much_later():
    between()
    results = forking.Queue()
    forking.Process(target=consume, args=(forking.Queue(),)).start()
    results.get()


def stalls_again_and_again():
    for _ in range(10):
        over = threading.Event()
        threading.Timer(1, over.set).start()
        over.wait()
        works_for_long(1)


def answer(questions, answers):
    while True:
        answers.put(questions.get())


def takes_one_answer_too_many():
    between()
    questions, answers = queue.Queue(), queue.Queue()
    start(answer, questions, answers)
    questions.put(1)
    consume(answers)


def idles_at_a_shared_event():
    between()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    print("idle", flush=True)
    forking.Event().wait()


def thread_closes_what_it_holds():
    lock = forking.Lock()
    write_shard(lock)
    gate = forking.Event()
    worker = forking.Process(target=lambda: gate.wait() and write_shard(lock))
    worker.start()
    start(take_and_close, lock).join()
    between()
    gate.set()
    worker.join()


def is_refused_memory():
    with contextlib.suppress(MemoryError):
        bytearray(1 << 50)


def leaks_descriptors():
    is_refused_memory()
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
    while True:
        open_shard()


def hangs_again_after_ctrl_c():
    try:
        leaves_output_unread()
    finally:
        works_for_long(30)
        print("saved", flush=True)
        subprocess.run(["sleep", "300"], check=False)


def load_validation_set(loaded):
    ping()
    loaded.set()


def needs_its_validation_set():
    loaded = threading.Event()
    start(load_validation_set, loaded)
    between()
    loaded.wait()


def reports_a_crash_late():
    shard = subprocess.run(["sh", "-c", "ulimit -c 0; kill -SEGV $$"], check=False)
    between()
    subprocess.run(["true"], check=True)
    shard.check_returncode()


def gives_up():
    between()
    sys.exit(1)


def open_shard():
    return os.open(os.devnull, os.O_RDONLY)


def meets_its_leak_in_a_burst():
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
    for _ in range(140):
        open_shard()
        time.sleep(0.005)
    for _ in range(70):
        os.dup(1)


def read_epoch():
    return [os.dup(1) for _ in range(120)]


def meets_its_leak_in_an_epoch():
    resource.setrlimit(resource.RLIMIT_NOFILE, (160, 160))
    while True:
        open_shard()
        for descriptor in read_epoch():
            os.close(descriptor)


globals()[sys.argv[2]]()
run_named(globals())
