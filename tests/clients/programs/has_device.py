"""Prints whether the named client finds a device."""

import sys

if sys.argv[1] == "bindings":
    from cuda.bindings import driver

    print(driver.cuInit(0) == (driver.CUresult.CUDA_SUCCESS,))
elif sys.argv[1] == "numba":
    from numba import cuda

    print(cuda.is_available())
else:
    import torch

    print(torch.cuda.is_available())
