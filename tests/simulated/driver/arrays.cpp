// Arrays and mipmapped arrays. They take the size of their elements, with no padding, and hold no data.
#include <algorithm>
#include <bit>

#include "tests/simulated/driver/blocks.h"
#include "tests/simulated/driver/capture.h"

using namespace simulated;

namespace {

struct Array {
    CUcontext owner;
    size_t bytes;
    bool mipmapped;
};

auto& arrays = *new std::unordered_set<Array*>;

size_t channel_bytes(CUarray_format format) {
    switch (format) {
        case CU_AD_FORMAT_UNSIGNED_INT8:
        case CU_AD_FORMAT_SIGNED_INT8: return 1;
        case CU_AD_FORMAT_UNSIGNED_INT16:
        case CU_AD_FORMAT_SIGNED_INT16:
        case CU_AD_FORMAT_HALF: return 2;
        case CU_AD_FORMAT_UNSIGNED_INT32:
        case CU_AD_FORMAT_SIGNED_INT32:
        case CU_AD_FORMAT_FLOAT: return 4;
        default: return 0;
    }
}

size_t count_elements(const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels) {
    bool depth_shrinks = !(shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP));
    size_t longest = std::max({shape.Width, shape.Height, depth_shrinks ? shape.Depth : 0});
    levels = std::clamp<unsigned>(levels, 1, std::bit_width(longest));
    auto at = [](size_t extent, unsigned level) { return std::max<size_t>(extent >> level, 1); };
    size_t elements = 0;
    for (unsigned level = 0; level < levels; level++)
        elements +=
            at(shape.Width, level) * at(shape.Height, level) * at(shape.Depth, depth_shrinks ? level : 0);
    return elements;
}

template <class Handle>
CUresult create(const Call& call, Handle* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels) {
    if (!handle || !shape || !shape->Width) return CUDA_ERROR_INVALID_VALUE;
    size_t element = channel_bytes(shape->Format) * shape->NumChannels;
    if (!element || shape->NumChannels == 3 || shape->NumChannels > 4) return CUDA_ERROR_INVALID_VALUE;
    TRY(forbid_unsafe_call());
    bool unbacked = shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING);
    size_t bytes = unbacked ? 0 : element * count_elements(*shape, levels);
    TRY(charge(call.context->device, bytes));
    auto* array = new Array{call.context, bytes, std::is_same_v<Handle, CUmipmappedArray>};
    arrays.insert(array);
    return answer(handle, reinterpret_cast<Handle>(array));
}

void discard(Array* array) {
    refund(array->owner->device, array->bytes);
    delete array;
}

CUresult destroy(void* handle, bool mipmapped) {
    auto* array = static_cast<Array*>(handle);
    if (!arrays.contains(array) || array->mipmapped != mipmapped) return CUDA_ERROR_INVALID_HANDLE;
    TRY(forbid_unsafe_call());
    arrays.erase(array);
    discard(array);
    return CUDA_SUCCESS;
}

}  // namespace

void simulated::free_arrays_of(CUcontext context) {
    std::erase_if(arrays, [context](Array* array) {
        if (array->owner != context) return false;
        discard(array);
        return true;
    });
}

API(cuArrayCreate, _v2, 3020, (CUarray * array, const CUDA_ARRAY_DESCRIPTOR* flat)) {
    ENTER(context);
    if (!flat) return CUDA_ERROR_INVALID_VALUE;
    CUDA_ARRAY3D_DESCRIPTOR shape{flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
    return create(call, array, &shape, 1);
}

API_NEEDING(context, cuArray3DCreate, _v2, 3020, (CUarray * array, const CUDA_ARRAY3D_DESCRIPTOR* shape),
            create(call, array, shape, 1));
API_NEEDING(context, cuMipmappedArrayCreate, , 5000,
            (CUmipmappedArray * array, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels),
            create(call, array, shape, levels));
API_NEEDING(context, cuArrayDestroy, , 2000, (CUarray array), destroy(array, false));
API_NEEDING(context, cuMipmappedArrayDestroy, , 5000, (CUmipmappedArray array), destroy(array, true));
