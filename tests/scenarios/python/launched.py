"""A launcher and two ranks, with the exceptions of torchrun and gloo: `launched.py FAULT [RANK]`.

Rank 1 is the odd one. tests/clients/test_launchers.py has the real ones.
"""

import atexit
import os
import signal
import subprocess
import sys
import threading
import time


class ChildFailedError(Exception):
    pass


class SignalException(Exception):
    pass


class Communicator:
    def __del__(self, abort=os.abort):
        abort()


def load_batch():
    return {}["label"]


def raises():
    try:
        load_batch()
    finally:
        # So rank 0 prints its exception first.
        os.close(1)
        time.sleep(0.3)


def raises_and_aborts_at_exit():
    sys.modules[__name__].communicator = Communicator()
    raises()


def raises_and_is_stopped_at_exit():
    atexit.register(is_preempted)
    raises()


def is_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def tear_down():
    for _ in range(5000):
        with threading.Lock():
            pass


def gives_up():
    atexit.register(tear_down)
    sys.exit("loss is NaN")


def loses_a_worker():
    if (worker := os.fork()) == 0:
        is_killed()
    os.waitpid(worker, 0)
    raise RuntimeError(f"DataLoader worker (pid {worker}) exited unexpectedly")


def stops_early():
    pass


def is_preempted():
    os.kill(os.getpid(), signal.SIGTERM)


def all_reduce():
    sys.stdin.read()
    raise RuntimeError("[gloo/transport/tcp/pair.cc:553] Connection closed by peer")


def launch(fault):
    def start(rank, **streams):
        env = os.environ | {"RANK": str(rank), "WORLD_SIZE": "2"}
        return subprocess.Popen([sys.executable, "-B", __file__, fault, str(rank)], env=env, **streams)

    odd = start(1, stdout=subprocess.PIPE)
    other = start(0, stdin=odd.stdout)
    odd.wait()
    other.wait()
    if fault == "is_preempted":
        if os.environ["LAUNCHER"] == "shell":
            sys.exit(1)
        raise SignalException("got signal: 15")
    if os.environ["LAUNCHER"] == "shell":
        sys.exit(1)
    if os.environ["LAUNCHER"] == "sweep":
        return
    raise ChildFailedError("\n" + "=" * 60 + "\ntrain.py FAILED")


if __name__ == "__main__":
    signal.alarm(300)
    if len(sys.argv) == 2:
        launch(sys.argv[1])
    elif sys.argv[2] == "0":
        all_reduce()
    else:
        globals()[sys.argv[1]]()
