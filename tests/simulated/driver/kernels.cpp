// Modules, libraries and launches. Any bytes are an image, it has a kernel of every name, and none runs.
#include <unistd.h>

#include <cstring>

#include "tests/simulated/driver/blocks.h"
#include "tests/simulated/driver/stream.h"

using namespace simulated;

namespace {

// A module, or a library, which has no owner. A library is its own module, and a kernel its own function.
struct Image {
    CUcontext owner;
};

struct Kernel {
    Image* image;
    std::vector<char> name;
};

auto& images = *new std::unordered_set<Image*>;
auto& kernels = *new std::unordered_set<Kernel*>;

template <class Handle>
CUresult load(Handle* handle, const void* bytes, CUcontext owner) {
    if (!handle || !bytes) return CUDA_ERROR_INVALID_VALUE;
    return answer(handle, reinterpret_cast<Handle>(*images.insert(new Image{owner}).first));
}

template <class Handle>
CUresult load_file(Handle* handle, const char* path, CUcontext owner) {
    return path && access(path, R_OK) != 0 ? CUDA_ERROR_FILE_NOT_FOUND : load(handle, path, owner);
}

CUresult unload(void* handle) {
    auto* image = static_cast<Image*>(handle);
    if (!images.erase(image)) return CUDA_ERROR_INVALID_HANDLE;
    std::erase_if(kernels, [image](Kernel* kernel) {
        if (kernel->image != image) return false;
        delete kernel;
        return true;
    });
    delete image;
    return CUDA_SUCCESS;
}

template <class Handle>
CUresult find_kernel(Handle* handle, void* image, const char* name) {
    if (!handle || !name) return CUDA_ERROR_INVALID_VALUE;
    if (!images.contains(static_cast<Image*>(image))) return CUDA_ERROR_INVALID_HANDLE;
    for (Kernel* kernel : kernels)
        if (kernel->image == image && strcmp(kernel->name.data(), name) == 0)
            return answer(handle, reinterpret_cast<Handle>(kernel));
    auto* kernel = new Kernel{static_cast<Image*>(image), {name, name + strlen(name) + 1}};
    kernels.insert(kernel);
    return answer(handle, reinterpret_cast<Handle>(kernel));
}

CUresult get_name(const char** name, void* handle) {
    auto* kernel = static_cast<Kernel*>(handle);
    return kernels.contains(kernel) ? answer(name, kernel->name.data()) : CUDA_ERROR_INVALID_HANDLE;
}

CUresult get_attribute(int* value, CUfunction_attribute attribute) {
    return answer(value, attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0);
}

}  // namespace

void simulated::unload_modules_of(CUcontext context) {
    for (Image* image : std::vector(images.begin(), images.end()))
        if (image->owner == context) unload(image);
}

API_NEEDING(context, cuModuleLoad, , 2000, (CUmodule * module, const char* path),
            load_file(module, path, call.context));
API_NEEDING(context, cuModuleLoadData, , 2000, (CUmodule * module, const void* image),
            load(module, image, call.context));
API_NEEDING(context, cuModuleLoadDataEx, , 2010,
            (CUmodule * module, const void* image, unsigned, CUjit_option*, void**),
            load(module, image, call.context));
API_NEEDING(context, cuModuleLoadFatBinary, , 2000, (CUmodule * module, const void* image),
            load(module, image, call.context));
API_NEEDING(context, cuModuleUnload, , 2000, (CUmodule module), unload(module));
API_NEEDING(context, cuModuleGetFunction, , 2000, (CUfunction * function, CUmodule module, const char* name),
            find_kernel(function, module, name));
API_NEEDING(init, cuModuleGetLoadingMode, , 11070, (CUmoduleLoadingMode * mode),
            answer(mode, CU_MODULE_LAZY_LOADING));

API_NEEDING(init, cuLibraryLoadData, , 12000,
            (CUlibrary * library, const void* image, CUjit_option*, void**, unsigned, CUlibraryOption*,
             void**, unsigned),
            load(library, image, nullptr));
API_NEEDING(init, cuLibraryLoadFromFile, , 12000,
            (CUlibrary * library, const char* path, CUjit_option*, void**, unsigned, CUlibraryOption*, void**,
             unsigned),
            load_file(library, path, nullptr));
API_NEEDING(init, cuLibraryUnload, , 12000, (CUlibrary library), unload(library));
API_NEEDING(init, cuLibraryGetKernel, , 12000, (CUkernel * kernel, CUlibrary library, const char* name),
            find_kernel(kernel, library, name));
API_NEEDING(context, cuLibraryGetModule, , 12000, (CUmodule * module, CUlibrary library),
            answer(module, reinterpret_cast<CUmodule>(library)));
API_NEEDING(context, cuKernelGetFunction, , 12000, (CUfunction * function, CUkernel kernel),
            answer(function, reinterpret_cast<CUfunction>(kernel)));

API_NEEDING(init, cuFuncGetName, , 12030, (const char** name, CUfunction function), get_name(name, function));
API_NEEDING(init, cuKernelGetName, , 12030, (const char** name, CUkernel kernel), get_name(name, kernel));
API_NEEDING(context, cuFuncGetAttribute, , 2020, (int* value, CUfunction_attribute attribute, CUfunction),
            get_attribute(value, attribute));
API_NEEDING(init, cuKernelGetAttribute, , 12000,
            (int* value, CUfunction_attribute attribute, CUkernel, CUdevice),
            get_attribute(value, attribute));
API_NEEDING(context, cuFuncSetAttribute, , 9000, (CUfunction, CUfunction_attribute, int), CUDA_SUCCESS);
API_NEEDING(context, cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, , 7000,
            (int* blocks, CUfunction, int, size_t, unsigned), answer(blocks, 2));

// Launches check only the stream, so that a test needs no module.
API_WITH_TWIN(cuLaunchKernel, , _ptsz, 4000,
              (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
               CUstream stream, void**, void**),
              submit(call, stream, {}));
API_WITH_TWIN(cuLaunchCooperativeKernel, , _ptsz, 9000,
              (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
               CUstream stream, void**),
              submit(call, stream, {}));
API_WITH_TWIN(cuLaunchKernelEx, , _ptsz, 11060, (const CUlaunchConfig* config, CUfunction, void**, void**),
              config ? submit(call, config->hStream, {}) : CUDA_ERROR_INVALID_VALUE);
