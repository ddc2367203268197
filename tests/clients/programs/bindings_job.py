"""Does one thing with cuda-bindings, then prints how many bytes the driver says are in use."""

import json
import os
import sys

from cuda.bindings import driver as cu

MIB = 1 << 20


def ok(answer):
    assert answer[0] == cu.CUresult.CUDA_SUCCESS, answer
    return answer[1] if len(answer) == 2 else answer[1:]


def create_virtual(size, kind=cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE):
    properties = cu.CUmemAllocationProp()
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = kind
    properties.requestedHandleTypes = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
    return ok(cu.cuMemCreate(size, properties, 0))


def linear():
    ok(cu.cuMemFree(ok(cu.cuMemAlloc(8 * MIB))))
    address = ok(cu.cuMemAlloc(3 * MIB))
    ok(cu.cuMemAllocPitch(1000, 1024, 4))
    ok(cu.cuMemAllocHost(16 * MIB))
    back = bytearray(5)
    ok(cu.cuMemcpyHtoD(address, b"hello", 5))
    ok(cu.cuMemcpyDtoH(back, address, 5))
    assert back == b"hello"


def arrays():
    shape = cu.CUDA_ARRAY3D_DESCRIPTOR()
    shape.Width, shape.Height, shape.NumChannels = 512, 512, 1
    shape.Format = cu.CUarray_format.CU_AD_FORMAT_FLOAT
    ok(cu.cuArrayDestroy(ok(cu.cuArray3DCreate(shape))))
    ok(cu.cuArray3DCreate(shape))
    ok(cu.cuMipmappedArrayCreate(shape, 2))


def stream_ordered():
    stream = ok(cu.cuStreamCreate(0))
    first, second, _ = (ok(cu.cuMemAllocAsync(size * MIB, stream)) for size in (1, 2, 4))
    ok(cu.cuMemFreeAsync(first, stream))
    ok(cu.cuMemFree(second))


def virtual():
    start = int(ok(cu.cuMemAddressReserve(64 * MIB, 0, 0, 0)))
    # All are released. Then the first is still mapped, the second retained, and the last two gone.
    for offset, size in [(0, 2), (2, 4), (6, 8), (14, 16)]:
        handle = create_virtual(size * MIB)
        ok(cu.cuMemMap(start + offset * MIB, size * MIB, 0, handle, 0))
        ok(cu.cuMemRelease(handle))
    ok(cu.cuMemRetainAllocationHandle(start + 3 * MIB))
    ok(cu.cuMemUnmap(start + 2 * MIB, 28 * MIB))
    create_virtual(32 * MIB, cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST_NUMA)


def imported():
    kind = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
    descriptor = ok(cu.cuMemExportToShareableHandle(create_virtual(2 * MIB), kind, 0))
    ok(cu.cuMemImportFromShareableHandle(descriptor, kind))


def allocate_each_kind():
    ok(cu.cuMemAlloc(8 * MIB))
    ok(cu.cuMemAllocAsync(MIB, 0))
    create_virtual(2 * MIB)


def destroyed_context():
    context = ok(cu.cuCtxCreate(0, 0))
    allocate_each_kind()
    ok(cu.cuCtxDestroy(context))


def reset_context():
    allocate_each_kind()
    ok(cu.cuDevicePrimaryCtxReset(0))
    ok(cu.cuDevicePrimaryCtxRetain(0))


def released_context():
    allocate_each_kind()
    ok(cu.cuDevicePrimaryCtxRelease(0))
    ok(cu.cuDevicePrimaryCtxRetain(0))


def begin_capture():
    stream = ok(cu.cuStreamCreate(0))
    ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    return stream


def capture():
    target = ok(cu.cuMemAlloc(MIB))
    stream = begin_capture()
    scratch = ok(cu.cuMemAllocAsync(4 * MIB, stream))
    ok(cu.cuMemsetD8Async(scratch, 7, 4, stream))
    ok(cu.cuMemcpyDtoDAsync(target, scratch, 4, stream))
    ok(cu.cuMemFreeAsync(scratch, stream))
    ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0)), stream))
    back = bytearray(4)
    ok(cu.cuMemcpyDtoH(back, target, 4))
    assert back == b"\7" * 4


def broken_capture():
    for illegal in (
        cu.cuCtxSynchronize,
        lambda: cu.cuMemAlloc(MIB),
        lambda: cu.cuStreamQuery(cu.CU_STREAM_LEGACY),
    ):
        stream = begin_capture()
        assert illegal()[0] != cu.CUresult.CUDA_SUCCESS
        assert cu.cuStreamEndCapture(stream)[0] == cu.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED


ok(cu.cuInit(0))
ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
globals()[sys.argv[1]]()
ok(cu.cuCtxSynchronize())
available, capacity = ok(cu.cuMemGetInfo())
print(json.dumps({"used": capacity - available}), flush=True)
os._exit(0)
