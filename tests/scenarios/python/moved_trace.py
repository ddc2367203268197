"""A job that waits for a line, while its trace is moved. Then it needs more room and new files, and hangs."""

import os
import subprocess
import sys
import threading

lock = threading.Lock()


def leave_locked():
    lock.acquire()


def main():
    print("ready", flush=True)
    sys.stdin.readline()
    gate = threading.Barrier(20)
    threads = [threading.Thread(target=gate.wait) for _ in range(gate.parties)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if os.fork() == 0:
        os._exit(0)
    os.wait()
    subprocess.run(["sh", "-c", "env true; (sleep 0.05; env true) &"], check=True, capture_output=True)
    if sys.argv[1] == "hangs":
        threading.Thread(target=leave_locked).start()
        while not lock.locked():
            pass
        lock.acquire()


main()
