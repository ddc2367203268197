"""Jobs of which the recorder misses a part."""

import multiprocessing
import os
import resource
import subprocess
import sys
import threading
import time

from stall_parts import forking, run_named, start


def set_later(event):
    time.sleep(200)
    event.set()


def use_up_the_cap():
    """With threads that stay, so that the monitor can free nothing."""
    threading.stack_size(64 << 10)
    for _ in range(2500):
        start(threading.Event().wait)


def awaits_a_child_without_the_recorder():
    spawning = multiprocessing.get_context("spawn")
    event = spawning.Event()
    del os.environ["LD_PRELOAD"]
    spawning.Process(target=set_later, args=[event]).start()
    event.wait()


def awaits_a_child_beyond_the_cap():
    event = forking.Event()
    use_up_the_cap()
    forking.Process(target=set_later, args=[event]).start()
    event.wait()


def awaits_a_thread_beyond_the_cap():
    event = threading.Event()
    use_up_the_cap()
    start(set_later, event)
    event.wait()


def awaits_nobody_beside_a_child_without_the_recorder():
    event = forking.Event()
    subprocess.Popen(["sleep", "300"], env={})
    event.wait()


def awaits_a_child_beyond_the_cap_that_waits_too():
    barrier = forking.Barrier(3)
    use_up_the_cap()
    forking.Process(target=barrier.wait).start()
    barrier.wait()


def forbid_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


def parses_the_output_of_a_confined_child():
    command = ["/bin/sh", "-c", "/bin/echo 42"]
    assert subprocess.check_output(command, stderr=subprocess.STDOUT, preexec_fn=forbid_files) == b"42\n"


def parses_the_terminal_of_a_confined_child():
    ours, theirs = os.openpty()
    subprocess.run(["/bin/echo", "42"], stdout=theirs, stderr=theirs, preexec_fn=forbid_files, check=True)
    assert os.read(ours, 2) == b"42"


def shares_stderr_with_a_confined_child():
    subprocess.run([sys.executable, "-c", "pass"], preexec_fn=forbid_files, check=True)


def captures_one_confined_child_and_not_the_next():
    subprocess.run([sys.executable, "-c", "pass"], preexec_fn=forbid_files, check=True, capture_output=True)
    shares_stderr_with_a_confined_child()


def captures_a_forked_child_and_not_the_next():
    _, writing = os.pipe()
    if os.fork() == 0:
        os.dup2(writing, 2)
        forbid_files()
        if os.fork() != 0:
            os.wait()
        os._exit(0)
    os.wait()
    shares_stderr_with_a_confined_child()


if __name__ == "__main__":
    run_named(globals())
