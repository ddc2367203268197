// The shim's calls of `clone` go straight to libc. A sanitizer's would take each for a fork of the program.
#include "shim/system/next_symbol.h"

namespace gputrace::shim {

extern "C" [[gnu::visibility("hidden")]] int own_clone(int (*)(void*), void*, int, void*) asm("clone");

// For flags that need no further arguments.
extern "C" int own_clone(int (*start)(void*), void* stack, int flags, void* argument) {
    using Clone = int (*)(int (*)(void*), void*, int, void*, ...);
    const auto real = reinterpret_cast<Clone>(symbol_beside("gnu_get_libc_version", "clone"));
    return real(start, stack, flags, argument, nullptr, nullptr, nullptr);
}

}  // namespace gputrace::shim
