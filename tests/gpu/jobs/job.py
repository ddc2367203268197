"""What the frameworks' jobs share: each runs the mode that it is given, and prints one line of JSON."""

import importlib
import json
import os
import sys

MIB = 1 << 20


def finish(status=0, **figures):
    """Skips Python's teardown, so that the trace ends with what was printed."""
    print(json.dumps(figures), flush=True)
    os._exit(status)


def require(module):
    try:
        return importlib.import_module(module)
    except ImportError as error:
        finish(skip=f"{sys.executable} cannot import {module}: {error}".splitlines()[0])


def block_size(available):
    """A sixty-fourth of the device, in a size that no allocator rounds."""
    return max(1, available // 64 // (2 * MIB)) * 2 * MIB


def run(*modes):
    {mode.__name__: mode for mode in modes}[sys.argv[1]]()
