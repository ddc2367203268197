import jax
import jax.numpy as jnp

inputs = jax.random.normal(jax.random.PRNGKey(0), (256, 64))
gradient = jax.jit(jax.grad(lambda weights: jnp.mean(jnp.tanh(inputs @ weights) ** 2)))
weights = jnp.ones((64, 64)) / 64
for _ in range(300):
    weights -= 0.1 * gradient(weights)
print(f"{float(weights.sum()):.3f}")
