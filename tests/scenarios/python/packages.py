"""Waits inside popular packages that hang, and ones that only look so: `packages.py JOB`."""

import multiprocessing
import signal
import subprocess
import sys
import threading
import time

import filelock
import joblib
import multiprocess
import zmq

spawning = multiprocessing.get_context("spawn")


def end_with(number):
    signal.raise_signal(number)


def multiprocess_s_worker_dies():
    with multiprocess.get_context("fork").Pool(1) as pool:
        pool.apply(end_with, [signal.SIGKILL])


def worker_terminates_itself():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(end_with, [signal.SIGTERM])


def worker_dies_beside_a_service():
    subprocess.Popen(["sleep", "200"])
    worker_terminates_itself()


def serve_until_terminated(is_up):
    signal.signal(signal.SIGTERM, lambda number, _: (signal.signal(number, signal.SIG_DFL), end_with(number)))
    is_up.set()
    time.sleep(300)


def server_raises_its_sigterm_again():
    is_up = spawning.Event()
    server = spawning.Process(target=serve_until_terminated, args=(is_up,))
    server.start()
    is_up.wait()
    server.terminate()
    server.join()
    spawning.Event().wait()


def pool_awaits_a_slow_feeder():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply_async(end_with, [signal.SIGKILL])
        feeder = subprocess.Popen(["sleep", "200"], stdout=subprocess.PIPE)
        list(pool.imap(len, feeder.stdout))


def sample(is_done, connection):
    while not is_done.wait(0.05):
        pass
    connection.send(1)


def sampler_awaits_its_stop():
    subprocess.run(["true"], check=True)
    forking = multiprocessing.get_context("fork")
    is_done, (reader, writer) = forking.Event(), forking.Pipe(False)
    forking.Process(target=sample, args=(is_done, writer)).start()
    writer.close()
    threading.Timer(200, is_done.set).start()
    reader.recv()


def read_cache(timeout=-1):
    with filelock.FileLock("cache.lock", timeout=timeout):
        pass


def joins_a_child_under_the_lock():
    with filelock.FileLock("cache.lock"):
        child = spawning.Process(target=read_cache)
        child.start()
        child.join()


def awaits_a_pool_under_the_lock():
    with filelock.FileLock("cache.lock"), spawning.Pool(1) as pool:
        pool.apply(read_cache)


def child_will_give_up():
    with filelock.FileLock("cache.lock"):
        child = spawning.Process(target=read_cache, args=(300.0,))
        child.start()
        child.join()


def read_soft_cache():
    with filelock.SoftFileLock("cache.lock"):
        pass


def finds_a_stale_lock_file():
    open("cache.lock", "w").close()
    read_soft_cache()


def waits_for_a_soft_lock_s_holder():
    has_lock = spawning.Event()
    spawning.Process(target=download, args=(has_lock, filelock.SoftFileLock)).start()
    has_lock.wait()
    read_soft_cache()


def download(has_lock, lock=filelock.FileLock):
    with lock("cache.lock"):
        has_lock.set()
        time.sleep(300)


def waits_for_a_slow_download():
    has_lock = spawning.Event()
    spawning.Process(target=download, args=(has_lock,)).start()
    has_lock.wait()
    read_cache()


def waits_for_a_slow_thread():
    has_lock = threading.Event()
    threading.Thread(target=download, args=(has_lock,)).start()
    has_lock.wait()
    read_cache()


def waits_for_a_shell_script():
    script = subprocess.Popen(
        ["sh", "-c", "exec 9>cache.lock; flock 9; echo; sleep 300; :"], stdout=subprocess.PIPE
    )
    script.stdout.readline()
    read_cache()


def will_stop_awaiting_its_pool():
    with filelock.FileLock("cache.lock"), spawning.Pool(1) as pool:
        pool.apply_async(read_cache).get(300)


def read_cache_until_cancelled():
    filelock.FileLock("cache.lock").acquire(cancel_check=lambda: False)


def child_may_be_cancelled():
    with filelock.FileLock("cache.lock"):
        child = spawning.Process(target=read_cache_until_cancelled)
        child.start()
        child.join()


def fetch_from_the_hub(timeout=None, then=lambda: None):
    from huggingface_hub.utils import WeakFileLock

    with WeakFileLock("blob.lock", timeout=timeout):
        then()


def join_a_fetcher(timeout=None):
    child = spawning.Process(target=fetch_from_the_hub, args=(timeout,))
    child.start()
    child.join()


def joins_a_child_under_the_hub_s_lock():
    fetch_from_the_hub(then=join_a_fetcher)


def child_will_give_up_on_the_hub():
    fetch_from_the_hub(then=lambda: join_a_fetcher(300))


def run_in_joblib(*tasks, prefer="processes"):
    joblib.Parallel(n_jobs=2, prefer=prefer)(joblib.delayed(task)() for task in tasks)


def awaits_joblib_under_the_lock():
    with filelock.FileLock("cache.lock"):
        run_in_joblib(read_cache, read_cache)


fitting = threading.Lock()


def fit_one():
    with fitting:
        pass


def awaits_joblib_s_threads_under_a_lock():
    with fitting:
        run_in_joblib(fit_one, fit_one, prefer="threads")


def fit_slowly():
    with fitting:
        time.sleep(300)


def joblib_s_threads_take_turns():
    run_in_joblib(fit_slowly, fit_slowly, prefer="threads")


def download_slowly():
    download(threading.Event())


def joblib_s_workers_take_turns():
    run_in_joblib(download_slowly, download_slowly)


def serve(answer):
    requests = zmq.Context().socket(zmq.REP)
    requests.bind("ipc://engine")
    requests.send_pyobj(answer(requests.recv_pyobj()))


def generate(request):
    return request["prompt"]


def ask(answer):
    spawning.Process(target=serve, args=(answer,)).start()
    engine = zmq.Context().socket(zmq.REQ)
    engine.connect("ipc://engine")
    engine.send_pyobj({})
    engine.recv_pyobj()


def engine_dies():
    ask(generate)


def generate_slowly(_):
    time.sleep(300)


def engine_is_slow():
    ask(generate_slowly)


def service_has_lost_a_helper():
    threading.Timer(0.1, subprocess.run, (["sh", "-c", "kill -9 $$"],)).start()
    serve(generate)


def service_has_probed_for_a_package():
    subprocess.run([sys.executable, "-c", "import flash_attention"], check=False)
    serve(generate)


signal.alarm(300)
if __name__ == "__main__":
    globals()[sys.argv[1]]()
