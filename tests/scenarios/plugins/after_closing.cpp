// A later preload, by which a program acts as another thread could once dlclose has dropped the loader's
// lock.
#include <dlfcn.h>

#include <utility>

extern "C" {

void (*after_closing)();

int dlclose(void* library) noexcept {
    const int result = reinterpret_cast<decltype(&dlclose)>(dlsym(RTLD_NEXT, "dlclose"))(library);
    if (const auto act = std::exchange(after_closing, nullptr)) act();
    return result;
}
}
