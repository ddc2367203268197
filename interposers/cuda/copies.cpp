// Copies and fills. Even the asynchronous ones block, on pageable memory or a full queue.
// cuMemcpyDtoH is with the synchronizes, in streams.cpp.
#include <cudaTypedefs.h>

#include "interposers/cuda/cuda_call.h"

namespace gputrace::interposers {

// clang-format off
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpy, cuMemcpy, _ptds, PFN_cuMemcpy_v4000, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyPeer, cuMemcpyPeer, _ptds, PFN_cuMemcpyPeer_v4000, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpy3DPeer, cuMemcpy3DPeer, _ptds, PFN_cuMemcpy3DPeer_v4000, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyHtoD, cuMemcpyHtoD_v2, _ptds, PFN_cuMemcpyHtoD_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyDtoD, cuMemcpyDtoD_v2, _ptds, PFN_cuMemcpyDtoD_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyDtoA, cuMemcpyDtoA_v2, _ptds, PFN_cuMemcpyDtoA_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyAtoD, cuMemcpyAtoD_v2, _ptds, PFN_cuMemcpyAtoD_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyHtoA, cuMemcpyHtoA_v2, _ptds, PFN_cuMemcpyHtoA_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyAtoH, cuMemcpyAtoH_v2, _ptds, PFN_cuMemcpyAtoH_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyAtoA, cuMemcpyAtoA_v2, _ptds, PFN_cuMemcpyAtoA_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpy2D, cuMemcpy2D_v2, _ptds, PFN_cuMemcpy2D_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpy2DUnaligned, cuMemcpy2DUnaligned_v2, _ptds, PFN_cuMemcpy2DUnaligned_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpy3D, cuMemcpy3D_v2, _ptds, PFN_cuMemcpy3D_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemsetD8, cuMemsetD8_v2, _ptds, PFN_cuMemsetD8_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemsetD16, cuMemsetD16_v2, _ptds, PFN_cuMemsetD16_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemsetD32, cuMemsetD32_v2, _ptds, PFN_cuMemsetD32_v3020, span)

GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyAsync, cuMemcpyAsync, _ptsz, PFN_cuMemcpyAsync_v4000, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyPeerAsync, cuMemcpyPeerAsync, _ptsz, PFN_cuMemcpyPeerAsync_v4000, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpy3DPeerAsync, cuMemcpy3DPeerAsync, _ptsz, PFN_cuMemcpy3DPeerAsync_v4000, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, _ptsz, PFN_cuMemcpyHtoDAsync_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, _ptsz, PFN_cuMemcpyDtoHAsync_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2, _ptsz, PFN_cuMemcpyDtoDAsync_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyHtoAAsync, cuMemcpyHtoAAsync_v2, _ptsz, PFN_cuMemcpyHtoAAsync_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyAtoHAsync, cuMemcpyAtoHAsync_v2, _ptsz, PFN_cuMemcpyAtoHAsync_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpy2DAsync, cuMemcpy2DAsync_v2, _ptsz, PFN_cuMemcpy2DAsync_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpy3DAsync, cuMemcpy3DAsync_v2, _ptsz, PFN_cuMemcpy3DAsync_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemsetD8Async, cuMemsetD8Async, _ptsz, PFN_cuMemsetD8Async_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemsetD16Async, cuMemsetD16Async, _ptsz, PFN_cuMemsetD16Async_v3020, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemsetD32Async, cuMemsetD32Async, _ptsz, PFN_cuMemsetD32Async_v3020, span)

#if CUDA_VERSION >= 13000
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyBatchAsync, cuMemcpyBatchAsync, _ptsz, PFN_cuMemcpyBatchAsync_v12080, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpyBatchAsync, cuMemcpyBatchAsync_v2, _ptsz, PFN_cuMemcpyBatchAsync_v13000, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpy3DBatchAsync, cuMemcpy3DBatchAsync, _ptsz, PFN_cuMemcpy3DBatchAsync_v12080, span)
GPUTRACE_DRIVER_STREAM_HOOK(cuMemcpy3DBatchAsync, cuMemcpy3DBatchAsync_v2, _ptsz, PFN_cuMemcpy3DBatchAsync_v13000, span)
#endif
// clang-format on

}  // namespace gputrace::interposers
