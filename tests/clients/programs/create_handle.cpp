// Usage: create_handle LIBRARY FUNCTION. Prints the status of a function such as cublasCreate_v2.
#include <dlfcn.h>

#include <cstdio>

int main(int count, char** arguments) {
    if (count != 3) return 2;
    void* library = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
    void* create = library ? dlsym(library, arguments[2]) : nullptr;
    if (!create) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    void* handle = nullptr;
    printf("%s %d\n", arguments[2], reinterpret_cast<int (*)(void**)>(create)(&handle));
}
