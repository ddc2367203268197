import os

from job import block_size, finish, require, run, tell

# Otherwise JAX takes most of the device at the start, and the driver sees nothing more.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "1.0"
jax = require("jax")
if jax.default_backend() != "gpu":
    finish(skip="this JAX sees no CUDA device")


def statistics():
    return jax.devices()[0].memory_stats()


def healthy():
    step = jax.jit(lambda values: jax.numpy.sin(values) + 1)
    values = jax.numpy.arange(1 << 20, dtype="float32")
    for _ in range(400):
        values = step(values).block_until_ready()
    result = values[:8].tolist()
    finish(result=result, bytes=statistics()["pool_bytes"])


def exhaust():
    block = block_size(statistics()["bytes_limit"])
    kept = []
    try:
        while True:
            kept.append(jax.numpy.ones(block // 4, dtype="float32").block_until_ready())
    except (RuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        finish(1)


def training():
    """With cuBLAS, autotuning and Python's whole teardown."""
    inputs = jax.random.normal(jax.random.key(1), (256, 256))
    gradient = jax.grad(lambda weights: jax.numpy.tanh(inputs @ weights).var())
    step = jax.jit(lambda weights: weights - 0.1 * gradient(weights))
    weights = inputs / 16
    for _ in range(400):
        weights = step(weights)
    tell(result=round(weights.std().item(), 3))


run(healthy, exhaust, training)
