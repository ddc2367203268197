#pragma once

#include <dlfcn.h>

// As a compiler calls GCC's runtime, which every compiler can do this way.
template <class Function>
inline Function* openmp(const char* name) {
    return reinterpret_cast<Function*>(dlsym(dlopen("libgomp.so.1", RTLD_NOW), name));
}

inline void in_parallel(void (*region)(void*)) {
    openmp<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel")(region, nullptr, 2, 0);
}
