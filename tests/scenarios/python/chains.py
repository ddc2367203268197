"""Takes a lock at the end of random call chains, and prints Python's own stack for each."""

import asyncio
import ctypes
import functools
import json
import random
import sys
import threading
import traceback

libc = ctypes.CDLL(None)  # its calls release the GIL
probe = ctypes.c_int()
chance = random.Random(3)


def own_stack():
    return [[f.name, f.filename, f.lineno] for f in reversed(traceback.extract_stack(sys._getframe(1)))]


def leaf():
    print(json.dumps([own_stack(), libc.pthread_spin_init(ctypes.byref(probe), 0)][0]))


def plain(depth):
    descend(depth)


def recursive(depth, times=3):
    if times:
        return recursive(depth, times - 1)
    return descend(depth)


def through_generator(depth):
    def inner():
        yield
        yield descend(depth)

    def outer():
        yield from inner()

    list(outer())


def through_coroutine(depth):
    async def inner():
        await asyncio.sleep(0)
        descend(depth)

    async def outer():
        await inner()

    coroutine = outer()
    for _ in coroutine.__await__():
        pass


def through_builtin(depth):
    sorted([depth], key=functools.partial(descend))


def through_c_callback(depth):
    def compare(first, second):
        descend(depth)
        return 0

    pair = (ctypes.c_int * 2)()
    libc.qsort(pair, 2, 4, ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare))


class Constructed:
    def __init__(self, depth):
        descend(depth)


def through_constructor(depth):
    Constructed(depth)


def through_handler(depth):
    try:
        raise ValueError
    except ValueError:
        descend(depth)


def through_fresh_code(depth):
    """Each is freed afterwards, and the next one is likely to get its address."""
    name = f"généré_{chance.randrange(1000)}"
    source = "\n" * chance.randrange(5) + f"def {name}(depth):\n    descend(depth)\n"
    scope = {"descend": descend}
    exec(compile(source, f"<数据 {chance.randrange(1000)}>", "exec"), scope)
    scope.pop(name)(depth)


STEPS = [
    plain,
    recursive,
    through_generator,
    through_coroutine,
    through_builtin,
    through_c_callback,
    through_constructor,
    through_handler,
    through_fresh_code,
]


def descend(depth):
    return chance.choice(STEPS)(depth - 1) if depth else leaf()


def walk():
    for _ in range(200):
        descend(chance.randrange(6))


walk()
thread = threading.Thread(target=walk)
thread.start()
thread.join()
