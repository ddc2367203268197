"""Real Python programs behave as they do untraced."""

import os
import re
import sys

import pytest

pytestmark = pytest.mark.usefixtures("heap_sampling")

TRAINING_LOOP = """
import torch
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
data = TensorDataset(torch.randn(512, 16), torch.randn(512, 1))
model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for epoch in range(15):
    for inputs, targets in DataLoader(data, batch_size=16, num_workers=2, multiprocessing_context="fork"):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
print(loss.item())
"""

POOLS_AND_QUEUES = """
import concurrent.futures, multiprocessing, queue, subprocess, threading

def main():
    batches = queue.Queue(2)
    threading.Thread(target=lambda: [batches.put(i) for i in range(10**9)], daemon=True).start()
    print(sum(batches.get() for _ in range(2000)))
    with concurrent.futures.ThreadPoolExecutor(16) as threads:
        print(sum(threads.map(abs, range(2000))))
    for method in ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(3) as pool:
            print(sum(pool.map(abs, range(2000), 1)))
    print(subprocess.run(["env"], env={}, capture_output=True).stdout)

if __name__ == "__main__":
    main()
"""


def check_unharmed_and_silent(bench, python, source):
    (bench.folder / "job.py").write_text(source)
    untraced = bench.untraced([python, "job.py"], timeout=300)
    trace = bench.record([python, "job.py"], timeout=300)
    assert (untraced.returncode, untraced.stdout) == (0, trace.process.stdout)
    assert "gputrace" not in trace.process.stderr
    assert trace.alarms() == []


def test_pools_and_queues(bench):
    check_unharmed_and_silent(bench, sys.executable, POOLS_AND_QUEUES)


@pytest.mark.skipif("TORCH_PYTHON" not in os.environ, reason="set TORCH_PYTHON to a Python with PyTorch")
def test_pytorch_with_loader_workers(bench):
    check_unharmed_and_silent(bench, os.environ["TORCH_PYTHON"], TRAINING_LOOP)


@pytest.mark.parametrize("suite", ["test_threading", "test_subprocess"])
def test_cpython_s_own_suite(bench, suite):
    if bench.untraced([sys.executable, "-c", f"import test.{suite}"]).returncode != 0:
        pytest.skip("this Python has no test package")
    command = [sys.executable, "-m", "test", "-v", suite]

    def outcome(process):
        failed = set(re.findall(r"^(?:FAIL|ERROR): (.*)", process.stdout, re.MULTILINE))
        return failed, re.findall(r"^Ran (\d+) tests", process.stdout, re.MULTILINE)

    failed, ran = outcome(bench.record(command, status=None, timeout=600).process)
    assert ran
    # Some of these tests fail on some machines by themselves.
    assert not failed or (failed, ran) == outcome(bench.untraced(command, timeout=600))
