import tensorflow as tf

weights = tf.Variable(tf.ones((16, 1)))


@tf.function
def step(inputs):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((inputs @ weights - 1) ** 2)
    weights.assign_sub(0.01 * tape.gradient(loss, weights))
    return loss


rows = tf.data.Dataset.range(4096).map(
    lambda i: tf.sin(tf.range(16.0) * tf.cast(i, tf.float32)), num_parallel_calls=4
)
print(f"{[float(step(batch)) for batch in rows.batch(16).prefetch(2)][-1]:.4f}")
