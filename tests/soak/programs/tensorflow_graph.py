"""A session's loop that adds graph nodes on every step, or with `repaired` builds them once."""

import sys

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
weights = tf.Variable(np.zeros((128, 128), np.float32))
given = tf.placeholder(tf.float32, (128, 128))
update = weights.assign_add(given)


def add_nodes(session, change):
    session.run(weights.assign_add(change))


def feed(session, change):
    session.run(update, {given: change})


with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    step, steps = (feed, 10_000) if sys.argv[1] == "repaired" else (add_nodes, 200)
    for number in range(steps):
        step(session, np.full((128, 128), number, np.float32))
