// Reads lines of "name version" and prints what cuGetProcAddress answers, in both forms and for each flag:
//     name version form flags result status library symbol
#include <cudaTypedefs.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <initializer_list>

namespace {

void print_owner(void* function) {
    Dl_info info{};
    if (!function || !dladdr(function, &info)) {
        puts(function ? "? ?" : "- -");
        return;
    }
    printf("%s %s\n", basename(info.dli_fname), info.dli_saddr == function ? info.dli_sname : "?");
}

}  // namespace

int main() {
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    auto first_form = reinterpret_cast<PFN_cuGetProcAddress_v11030>(dlsym(driver, "cuGetProcAddress"));
    auto second_form = reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(driver, "cuGetProcAddress_v2"));

    char name[128];
    int version = 0;
    while (scanf("%127s %d", name, &version) == 2) {
        for (int form : {1, 2}) {
            for (int flags = 0; flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM; flags++) {
                void* function = nullptr;
                CUdriverProcAddressQueryResult status{};
                CUresult result = form == 1 ? first_form(name, &function, version, flags)
                                            : second_form(name, &function, version, flags, &status);
                printf("%s %d %d %d %d %d ", name, version, form, flags, result, status);
                print_owner(function);
            }
        }
    }
}
