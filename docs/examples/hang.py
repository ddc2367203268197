"""A job that hangs: an actor and a learner take the same two locks in opposite orders."""

import multiprocessing
import signal
from multiprocessing.synchronize import Barrier, Lock


def store_episode(buffer_lock: Lock, weights_lock: Lock, both_started: Barrier) -> None:
    signal.alarm(120)  # so that the example does not hang for good
    with buffer_lock:
        both_started.wait()
        with weights_lock:
            print("episode stored")


def update_policy(buffer_lock: Lock, weights_lock: Lock, both_started: Barrier) -> None:
    signal.alarm(120)
    with weights_lock:
        both_started.wait()
        with buffer_lock:
            print("policy updated")


def main() -> None:
    context = multiprocessing.get_context("fork")
    buffer_lock = context.Lock()
    weights_lock = context.Lock()
    shared = (buffer_lock, weights_lock, context.Barrier(2))
    workers = [context.Process(target=role, args=shared) for role in (store_episode, update_policy)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    main()
