"""A thread ends in a callback, under a C++ frame whose destructor unlocks a mutex."""

import ctypes
import os
import sys
import threading
import time

libc = ctypes.CDLL(None)
plugin = ctypes.CDLL(sys.argv[1])


@ctypes.CFUNCTYPE(None)
def end():
    if sys.argv[2] == "exit":
        libc.pthread_exit(None)
    while True:
        libc.pause()


thread = threading.Thread(target=lambda: plugin.call_under_guard(end), daemon=True)
thread.start()
task = f"/proc/self/task/{thread.native_id}"
if sys.argv[2] == "cancel":
    pause = "34 "
    while True:
        with open(f"{task}/syscall") as call:
            if call.read().startswith(pause):
                break
        time.sleep(0.01)
    libc.pthread_cancel(ctypes.c_ulong(thread.ident))
while os.path.exists(task):
    time.sleep(0.01)
print("unwound", flush=True)
os._exit(0)
