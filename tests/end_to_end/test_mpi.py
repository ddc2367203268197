"""MPI waits at full speed. This has a stand-in; tests/clients/test_launchers.py has the real one."""

import shutil
import sys

import pytest
from watched import check, check_silence, record_stall

IN_PYTHON = """
import ctypes, signal, sys
mpi = ctypes.CDLL("./libmpi.so")
def receives_first(): mpi.MPI_Recv()
def only_communicates():
    for step in range(10**12): mpi.MPI_Allreduce(ctypes.c_uint64(100_000))
signal.alarm(300)
globals()[sys.argv[1]]()
"""


def two_ranks(bench, language, name):
    shutil.copy(bench.build / "scenarios/polling_mpi.so", bench.folder / "libmpi.so")
    (bench.folder / "job.py").write_text(IN_PYTHON)
    job = [sys.executable, "job.py", name] if language == "Python" else bench.scenario("mpi", name)
    return ["sh", "-c", 'export WORLD_SIZE=2; RANK=0 "$@" & RANK=1 "$@"; wait', "sh", *job]


@pytest.mark.parametrize("language", ["C++", "Python"])
def test_ranks_that_poll_with_no_yield_are_waiting(bench, language):
    trace = record_stall(bench, two_ranks(bench, language, "receives_first"), severity="error")
    check(trace, "collective-stuck", ["receives_first"], "wait in MPI_Recv")


@pytest.mark.parametrize("language", ["C++", "Python"])
def test_a_loop_of_collectives_is_work(bench, language):
    check_silence(bench, two_ranks(bench, language, "only_communicates"))


def test_copying_messages_is_work(bench):
    check_silence(bench, two_ranks(bench, "C++", "broadcasts_large_messages"))
