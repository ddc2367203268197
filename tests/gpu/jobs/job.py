"""What the frameworks' jobs share: each runs the mode that it is given, and prints lines of JSON.

A comment `# blamed` marks the line that the verdict on a faulty mode has to name.
"""

import importlib
import json
import os
import signal
import sys

MIB = 1 << 20
LIFETIME = 300  # seconds


def tell(**figures):
    print(json.dumps(figures), flush=True)


def finish(status=0, **figures):
    """Skips Python's teardown, so that the trace ends with what was printed."""
    tell(**figures)
    os._exit(status)


def about_to_hang():
    tell(hanging=True)


def require(module):
    try:
        return importlib.import_module(module)
    except ImportError as error:
        finish(skip=f"{sys.executable} cannot import {module}: {error}".splitlines()[0])


def require_torch():
    torch = require("torch")
    if not torch.cuda.is_available():
        finish(skip="this PyTorch sees no CUDA device")
    return torch


def block_size(available):
    """A sixty-fourth of the device, in a size that no allocator rounds."""
    return max(1, available // 64 // (2 * MIB)) * 2 * MIB


def run(*modes):
    signal.alarm(LIFETIME)
    {mode.__name__: mode for mode in modes}[sys.argv[1]]()
