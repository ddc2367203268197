// Copies and memsets, which really move the bytes.
#include "tests/simulated/driver/blocks.h"
#include "tests/simulated/driver/capture.h"
#include "tests/simulated/driver/stream.h"

using namespace simulated;

namespace {

// One end of a copy.
struct End {
    CUdeviceptr address;
    bool must_be_cudas;
};

End device(CUdeviceptr address) { return {address, true}; }
End any(CUdeviceptr address) { return {address, false}; }
End host(const void* pointer) { return any(address_of(pointer)); }

bool fits(End end, size_t bytes, CUstream stream) {
    auto entry = block_holding(end.address);
    if (entry != driver.blocks.end()) return bytes <= entry->first + entry->second.bytes - end.address;
    // What a capture allocates has no block until its graph runs.
    return end.address && (!end.must_be_cudas || stream->capture);
}

CUresult copy_async(const Call& call, End to, End from, size_t bytes, CUstream stream) {
    TRY(resolve_for_work(call, stream));
    if (!bytes) return CUDA_SUCCESS;
    if (!fits(to, bytes, stream) || !fits(from, bytes, stream)) return CUDA_ERROR_INVALID_VALUE;
    return perform(stream, {Work::Kind::copy, to.address, from.address, bytes});
}

CUresult await_default_stream(Call& call) {
    CUstream stream = nullptr;
    TRY(resolve_for_work(call, stream));
    TRY(forbid_on(stream));
    call.await(stream->backlog);
    return CUDA_SUCCESS;
}

CUresult copy(Call& call, End to, End from, size_t bytes) {
    TRY(await_default_stream(call));
    return copy_async(call, to, from, bytes, nullptr);
}

// Copies between arrays and memory are not simulated.
CUresult copy_rows_async(const Call& call, const CUDA_MEMCPY2D* rows, CUstream stream) {
    if (!rows) return CUDA_ERROR_INVALID_VALUE;
    if (rows->srcMemoryType == CU_MEMORYTYPE_ARRAY || rows->dstMemoryType == CU_MEMORYTYPE_ARRAY)
        return CUDA_ERROR_NOT_SUPPORTED;
    CUdeviceptr to = rows->dstMemoryType == CU_MEMORYTYPE_HOST ? address_of(rows->dstHost) : rows->dstDevice;
    CUdeviceptr from =
        rows->srcMemoryType == CU_MEMORYTYPE_HOST ? address_of(rows->srcHost) : rows->srcDevice;
    for (size_t row = 0; row < rows->Height; row++)
        TRY(copy_async(call, any(to + (rows->dstY + row) * rows->dstPitch + rows->dstXInBytes),
                       any(from + (rows->srcY + row) * rows->srcPitch + rows->srcXInBytes),
                       rows->WidthInBytes, stream));
    return CUDA_SUCCESS;
}

CUresult copy_rows(Call& call, const CUDA_MEMCPY2D* rows) {
    TRY(await_default_stream(call));
    return copy_rows_async(call, rows, nullptr);
}

template <class Value>
CUresult fill(const Call& call, CUdeviceptr to, Value value, size_t count, CUstream stream = nullptr) {
    TRY(resolve_for_work(call, stream));
    if (!count) return CUDA_SUCCESS;
    if (to % sizeof value || !fits(device(to), count * sizeof value, stream)) return CUDA_ERROR_INVALID_VALUE;
    return perform(stream, {Work::Kind::fill, to, value, count * sizeof value, sizeof value});
}

}  // namespace

API_WITH_TWIN(cuMemcpy, , _ptds, 4000, (CUdeviceptr to, CUdeviceptr from, size_t bytes),
              copy(call, any(to), any(from), bytes));
API_WITH_TWIN(cuMemcpyHtoD, _v2, _ptds, 3020, (CUdeviceptr to, const void* from, size_t bytes),
              copy(call, device(to), host(from), bytes));
API_WITH_TWIN(cuMemcpyDtoH, _v2, _ptds, 3020, (void* to, CUdeviceptr from, size_t bytes),
              copy(call, host(to), device(from), bytes));
API_WITH_TWIN(cuMemcpyDtoD, _v2, _ptds, 3020, (CUdeviceptr to, CUdeviceptr from, size_t bytes),
              copy(call, device(to), device(from), bytes));
API_WITH_TWIN(cuMemcpyPeer, , _ptds, 4000,
              (CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes),
              copy(call, device(to), device(from), bytes));
API_WITH_TWIN(cuMemcpy2D, _v2, _ptds, 3020, (const CUDA_MEMCPY2D* rows), copy_rows(call, rows));
API_WITH_TWIN(cuMemcpy2DUnaligned, _v2, _ptds, 3020, (const CUDA_MEMCPY2D* rows), copy_rows(call, rows));

API_WITH_TWIN(cuMemcpyAsync, , _ptsz, 4000, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream),
              copy_async(call, any(to), any(from), bytes, stream));
API_WITH_TWIN(cuMemcpyHtoDAsync, _v2, _ptsz, 3020,
              (CUdeviceptr to, const void* from, size_t bytes, CUstream stream),
              copy_async(call, device(to), host(from), bytes, stream));
API_WITH_TWIN(cuMemcpyDtoHAsync, _v2, _ptsz, 3020,
              (void* to, CUdeviceptr from, size_t bytes, CUstream stream),
              copy_async(call, host(to), device(from), bytes, stream));
API_WITH_TWIN(cuMemcpyDtoDAsync, _v2, _ptsz, 3020,
              (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream),
              copy_async(call, device(to), device(from), bytes, stream));
API_WITH_TWIN(cuMemcpyPeerAsync, , _ptsz, 4000,
              (CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes, CUstream stream),
              copy_async(call, device(to), device(from), bytes, stream));
API_WITH_TWIN(cuMemcpy2DAsync, _v2, _ptsz, 3020, (const CUDA_MEMCPY2D* rows, CUstream stream),
              copy_rows_async(call, rows, stream));

API_WITH_TWIN(cuMemsetD8, _v2, _ptds, 3020, (CUdeviceptr to, uint8_t value, size_t count),
              fill(call, to, value, count));
API_WITH_TWIN(cuMemsetD16, _v2, _ptds, 3020, (CUdeviceptr to, uint16_t value, size_t count),
              fill(call, to, value, count));
API_WITH_TWIN(cuMemsetD32, _v2, _ptds, 3020, (CUdeviceptr to, uint32_t value, size_t count),
              fill(call, to, value, count));
API_WITH_TWIN(cuMemsetD8Async, , _ptsz, 3020, (CUdeviceptr to, uint8_t value, size_t count, CUstream stream),
              fill(call, to, value, count, stream));
API_WITH_TWIN(cuMemsetD16Async, , _ptsz, 3020,
              (CUdeviceptr to, uint16_t value, size_t count, CUstream stream),
              fill(call, to, value, count, stream));
API_WITH_TWIN(cuMemsetD32Async, , _ptsz, 3020,
              (CUdeviceptr to, uint32_t value, size_t count, CUstream stream),
              fill(call, to, value, count, stream));
API_WITH_TWIN(cuStreamWriteValue32, , _ptsz, 8000,
              (CUstream stream, CUdeviceptr to, cuuint32_t value, unsigned),
              fill(call, to, value, 1, stream));
API_WITH_TWIN(cuStreamWriteValue32, _v2, _ptsz, 11070,
              (CUstream stream, CUdeviceptr to, cuuint32_t value, unsigned),
              fill(call, to, value, 1, stream));
