// The shim's own ways round the loader, against the loader's answers.
#include <dlfcn.h>
#include <sys/mman.h>

#include <filesystem>
#include <memory>

#include "shim/system/address_map.h"
#include "shim/system/next_symbol.h"
#include "shim/system/symbol_table.h"
#include "tests/unit/catch.h"

namespace gputrace::shim {

TEST_CASE("symbols are found where dlsym finds them") {
    for (const char* name : {"pthread_mutex_lock", "pthread_cond_wait", "posix_spawn", "free", "strlen"}) {
        CHECK(next_libc_symbol(name) == dlsym(RTLD_NEXT, name));
    }
    CHECK(library_symbol("pthread_cond_wait", "GLIBC_2.2.5", 0, false) ==
          dlvsym(RTLD_NEXT, "pthread_cond_wait", "GLIBC_2.2.5"));
    CHECK(library_symbol("no_such_function", nullptr, 0, false) == nullptr);
}

TEST_CASE("the address map locates a module as dladdr does") {
    const void* function = dlsym(RTLD_NEXT, "qsort");
    Dl_info module;
    REQUIRE(dladdr(function, &module) != 0);
    const auto mapping = std::make_unique<Mapping>();
    REQUIRE(find_mapping(reinterpret_cast<uintptr_t>(function), *mapping));
    CHECK(mapping->file_start == reinterpret_cast<uintptr_t>(module.dli_fbase));
    CHECK(std::filesystem::equivalent(mapping->path.c_str(), module.dli_fname));
    CHECK(!find_mapping(8, *mapping));
}

TEST_CASE("a copied variable at the end of a mapping is not read as an import") {
    constexpr size_t kPage = arch::kPageSize;
    auto* pages = static_cast<char*>(mmap(nullptr, 2 * kPage, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    REQUIRE(mprotect(pages + kPage, kPage, PROT_NONE) == 0);
    const auto address = [](const void* of) { return reinterpret_cast<uintptr_t>(of); };
    const ElfW(Rela) copy{address(pages + kPage - sizeof(int)), ELF64_R_INFO(1, R_X86_64_COPY), 0};
    const ElfW(Dyn) dynamic[] = {{DT_RELA, {address(&copy)}}, {DT_RELASZ, {sizeof copy}}, {DT_NULL, {0}}};
    const SymbolTable program(0, dynamic);
    CHECK(!program.prefers(program, program));
    munmap(pages, 2 * kPage);
}

}  // namespace gputrace::shim
