#include "shim/system/own_symbols.h"

#include <link.h>

#include <algorithm>
#include <span>

#include "shim/system/kernel.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's name for this object's header
extern "C" [[gnu::visibility("hidden")]] const ElfW(Ehdr) __ehdr_start;

namespace gputrace::shim {
namespace {

uintptr_t bias() { return reinterpret_cast<uintptr_t>(&__ehdr_start); }

// The loader relocates these in place on most systems.
template <class T>
T* table(ElfW(Sxword) tag) {
    for (const ElfW(Dyn)* entry = _DYNAMIC; entry->d_tag != DT_NULL; ++entry) {
        const uintptr_t stored = entry->d_un.d_ptr;
        if (entry->d_tag == tag) return reinterpret_cast<T*>(stored < bias() ? stored + bias() : stored);
    }
    return nullptr;
}

// The last chain of the hash table ends at the last symbol.
uint32_t count_symbols() {
    if (const auto* hash = table<const uint32_t>(DT_HASH)) return hash[1];
    const auto* hash = table<const uint32_t>(DT_GNU_HASH);
    const std::span buckets(hash + 4 + hash[2] * (sizeof(ElfW(Addr)) / 4), hash[0]);
    uint32_t last = std::ranges::max(buckets);
    while ((buckets.data()[buckets.size() + last - hash[1]] & 1) == 0) ++last;
    return last + 1;
}

int protection_at(uintptr_t address) {
    const std::span segments(reinterpret_cast<const ElfW(Phdr)*>(bias() + __ehdr_start.e_phoff),
                             __ehdr_start.e_phnum);
    for (const ElfW(Phdr) & segment : segments) {
        if (segment.p_type == PT_LOAD && address - bias() - segment.p_vaddr < segment.p_memsz)
            return PROT_READ | ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0) |
                   ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0);
    }
    return PROT_READ;
}

}  // namespace

void withdraw_own_symbols(bool (*matches)(std::string_view name)) {
    const std::span symbols(table<ElfW(Sym)>(DT_SYMTAB), count_symbols());
    const char* names = table<const char>(DT_STRTAB);
    const auto address = reinterpret_cast<uintptr_t>(symbols.data());
    const uintptr_t page = address & ~(arch::kPageSize - 1);
    const size_t bytes = address - page + symbols.size_bytes();
    const int protection = protection_at(address);
    if (kernel::call(SYS_mprotect, page, bytes, protection | PROT_WRITE) != 0) return;
    // A symbol with no value is no definition.
    for (ElfW(Sym) & symbol : symbols) {
        if (matches(names + symbol.st_name)) symbol.st_value = 0;
    }
    kernel::call(SYS_mprotect, page, bytes, protection);
}

}  // namespace gputrace::shim
