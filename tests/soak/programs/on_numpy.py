import concurrent.futures
import multiprocessing

import numpy as np


def largest_singular_value(seed):
    matrix = np.random.default_rng(seed).normal(size=(128, 128))
    return round(float(np.linalg.svd(matrix @ matrix)[1][0]), 3)


with concurrent.futures.ThreadPoolExecutor(2) as threads:
    print(list(threads.map(largest_singular_value, range(8))))
# OpenBLAS stops its threads around a fork.
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(largest_singular_value, range(8)))
