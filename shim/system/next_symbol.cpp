#include "shim/system/next_symbol.h"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstdint>
#include <cstring>

#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

class SymbolTable {
public:
    SymbolTable(uintptr_t bias, const ElfW(Dyn) * dynamic) : bias_(bias), dynamic_(dynamic) {
        for (; dynamic != nullptr && dynamic->d_tag != DT_NULL; ++dynamic) {
            // The loader relocates some of these entries in place, and none of the vDSO's.
            const uintptr_t stored = dynamic->d_un.d_ptr;
            const void* address = reinterpret_cast<const void*>(stored < bias ? stored + bias : stored);
            switch (dynamic->d_tag) {
                case DT_SYMTAB: symbols_ = static_cast<const ElfW(Sym)*>(address); break;
                case DT_STRTAB: strings_ = static_cast<const char*>(address); break;
                case DT_GNU_HASH: gnu_hash_ = static_cast<const uint32_t*>(address); break;
                case DT_HASH: hash_ = static_cast<const uint32_t*>(address); break;
                case DT_SONAME: soname_ = stored; break;
                case DT_VERSYM: versions_ = static_cast<const ElfW(Half)*>(address); break;
                case DT_VERDEF: definitions_ = static_cast<const char*>(address); break;
                default: break;
            }
        }
    }

    // With no `version`, the default one.
    void* find(const char* name, const char* version = nullptr) const {
        if (symbols_ == nullptr || strings_ == nullptr) return nullptr;
        if (gnu_hash_ != nullptr) return find_hashed(name, version);
        for (uint32_t index = 1; hash_ != nullptr && index < hash_[1]; ++index) {
            if (void* address = match(index, name, version)) return address;
        }
        return nullptr;
    }

    const char* soname() const { return soname_ != 0 ? strings_ + soname_ : ""; }

    // Undefined symbols come before those in the hash table.
    bool imports(const char* name) const {
        const uint32_t count = gnu_hash_ != nullptr ? gnu_hash_[1] : hash_ != nullptr ? hash_[1] : 0;
        for (uint32_t index = 1; index < count; ++index) {
            if (symbols_[index].st_shndx == SHN_UNDEF &&
                std::strcmp(strings_ + symbols_[index].st_name, name) == 0)
                return true;
        }
        return false;
    }

    bool needs(const char* library) const {
        for (const ElfW(Dyn)* entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
            if (entry->d_tag == DT_NEEDED && std::strcmp(strings_ + entry->d_un.d_val, library) == 0)
                return true;
        }
        return false;
    }

private:
    void* find_hashed(const char* name, const char* version) const {
        uint32_t hash = 5381;
        for (const char* c = name; *c != '\0'; ++c) hash = hash * 33 + uint8_t(*c);
        const uint32_t bucket_count = gnu_hash_[0];
        const uint32_t first_symbol = gnu_hash_[1];
        const uint32_t* buckets = gnu_hash_ + 4 + gnu_hash_[2] * (sizeof(ElfW(Addr)) / 4);
        uint32_t index = bucket_count == 0 ? 0 : buckets[hash % bucket_count];
        for (; index != 0 && index >= first_symbol; ++index) {
            if (void* address = match(index, name, version)) return address;
            if ((buckets[bucket_count + index - first_symbol] & 1) != 0) break;
        }
        return nullptr;
    }

    void* match(uint32_t index, const char* name, const char* version) const {
        const ElfW(Sym)& symbol = symbols_[index];
        if (symbol.st_shndx == SHN_UNDEF || std::strcmp(strings_ + symbol.st_name, name) != 0) return nullptr;
        const unsigned stored = versions_ == nullptr ? VER_NDX_GLOBAL : versions_[index];
        const bool hidden = (stored & 0x8000) != 0;
        if (version == nullptr ? hidden : !is_version(stored & 0x7fff, version)) return nullptr;
        void* address = reinterpret_cast<void*>(bias_ + symbol.st_value);
        return ELF64_ST_TYPE(symbol.st_info) == STT_GNU_IFUNC ? reinterpret_cast<void* (*)()>(address)()
                                                              : address;
    }

    bool is_version(unsigned index, const char* version) const {
        for (const char* at = definitions_; at != nullptr;) {
            const auto* definition = reinterpret_cast<const ElfW(Verdef)*>(at);
            const auto* first_name = reinterpret_cast<const ElfW(Verdaux)*>(at + definition->vd_aux);
            if (definition->vd_ndx == index)
                return std::strcmp(strings_ + first_name->vda_name, version) == 0;
            at = definition->vd_next == 0 ? nullptr : at + definition->vd_next;
        }
        return false;
    }

    uintptr_t bias_;
    const ElfW(Dyn) * dynamic_;
    uintptr_t soname_ = 0;
    const ElfW(Sym) * symbols_ = nullptr;
    const char* strings_ = nullptr;
    const uint32_t* gnu_hash_ = nullptr;
    const uint32_t* hash_ = nullptr;
    const ElfW(Half) * versions_ = nullptr;
    const char* definitions_ = nullptr;
};

void* find_in(const link_map* object, const char* name) {
    if (object == nullptr) return nullptr;
    const SymbolTable table(object->l_addr, object->l_ld);
    if (void* address = table.find(name)) return address;
    // glibc's malloc debugger has no default versions, and still takes over from libc.
    void* address = table.find(name, arch::kFirstLibcVersion);
    return address != nullptr && table.find("malloc") == nullptr &&
                   table.find("malloc", arch::kFirstLibcVersion) != nullptr
               ? address
               : nullptr;
}

// The shim's successor. If the shim was not preloaded it may come after libc, and then that is libc.
const link_map* next_definer(const char* name) {
    const link_map* ahead = nullptr;
    bool passed_shim = false;
    for (const link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next) {
        if (object->l_ld == _DYNAMIC) {
            passed_shim = true;
        } else if (find_in(object, name) != nullptr) {
            if (passed_shim) return object;
            ahead = object;
        }
    }
    return ahead;
}

// Sequentially consistent: a reader and an unloader must not both miss each other.
constinit std::atomic<int> list_readers{};
constinit std::atomic<int> unloaders{};

// Visits the objects after the shim. What comes before may be another tool's hook, which has just called
// ours.
template <class Visit>
void for_each_later_object(bool is_forked_child, Visit visit) {
    const auto visit_all = [](dl_phdr_info*, size_t, void* data) {
        const link_map* object = _r_debug.r_map;
        while (object != nullptr && object->l_ld != _DYNAMIC) object = object->l_next;
        while (object != nullptr && (object = object->l_next) != nullptr)
            (*static_cast<Visit*>(data))(SymbolTable(object->l_addr, object->l_ld));
        return 1;
    };
    // The loader's lock would keep the list still, but its holder may be waiting for this thread, or have
    // been left behind by a fork. So it is taken only while the list is changing.
    ++list_readers;
    const bool is_still =
        is_forked_child || (unloaders.load() == 0 && _r_debug.r_state == r_debug::RT_CONSISTENT);
    if (is_still) visit_all(nullptr, 0, &visit);
    --list_readers;
    if (!is_still) dl_iterate_phdr(visit_all, &visit);
}

const link_map* object_around(uintptr_t code) {
    const link_map* nearest = nullptr;
    for (const link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next) {
        if (object->l_addr <= code && (nearest == nullptr || object->l_addr > nearest->l_addr))
            nearest = object;
    }
    return nearest;
}

// The first definition that some object which refers to `name` was linked against.
void* needed_by_importer(const char* name, const char* version, bool is_forked_child) {
    void* needed = nullptr;
    for_each_later_object(is_forked_child, [&](const SymbolTable& library) {
        void* address = needed == nullptr ? library.find(name, version) : nullptr;
        for (const link_map* object = _r_debug.r_map; address != nullptr && object != nullptr;
             object = object->l_next) {
            const SymbolTable user(object->l_addr, object->l_ld);
            if (user.needs(library.soname()) && user.imports(name)) needed = address;
        }
    });
    return needed;
}

// The loader's own search, which looks through the global scope only.
void* global_symbol(const char* name, const char* version) {
    return version != nullptr
               ? reinterpret_cast<decltype(&dlvsym)>(next_libc_symbol("dlvsym"))(RTLD_NEXT, name, version)
               : reinterpret_cast<decltype(&dlsym)>(next_libc_symbol("dlsym"))(RTLD_NEXT, name);
}

}  // namespace

void* next_libc_symbol(const char* name) { return find_in(next_definer(name), name); }

void* symbol_beside(const char* sibling, const char* name) { return find_in(next_definer(sibling), name); }

void* library_symbol(const char* name, const char* version, uintptr_t caller, bool is_forked_child) {
    void* unversioned = nullptr;
    void* first = nullptr;
    void* needed = nullptr;
    bool is_ambiguous = false;
    for_each_later_object(is_forked_child, [&](const SymbolTable& table) {
        if (unversioned == nullptr && version != nullptr) unversioned = table.find(name);
        void* address = table.find(name, version);
        if (address == nullptr) return;
        is_ambiguous = first != nullptr;
        if (first == nullptr) first = address;
        const link_map* user = needed == nullptr ? object_around(caller) : nullptr;
        if (user != nullptr && SymbolTable(user->l_addr, user->l_ld).needs(table.soname())) needed = address;
    });
    // After a tail call, the return address is in an object that knows nothing of CUDA.
    if (is_ambiguous && needed == nullptr) needed = needed_by_importer(name, version, is_forked_child);
    if (!is_ambiguous || needed == nullptr || needed == first) return first != nullptr ? first : unversioned;
    // A wheel has brought its own copy of a library. That counts unless another is in the global scope.
    void* global = global_symbol(name, version);
    if (global == nullptr) reinterpret_cast<decltype(&dlerror)>(next_libc_symbol("dlerror"))();
    return global != nullptr ? global : needed;
}

void begin_unloading() {
    ++unloaders;
    kernel::wait_briefly_for([] { return list_readers.load() == 0; });
}

void end_unloading() { --unloaders; }

bool is_exported_as(const char* name, const void* address, bool is_forked_child) {
    bool found = false;
    for_each_later_object(is_forked_child,
                          [&](const SymbolTable& table) { found = found || table.find(name) == address; });
    return found;
}

void* symbol_in(uintptr_t bias, const void* dynamic, const char* name) {
    return SymbolTable(bias, static_cast<const ElfW(Dyn)*>(dynamic)).find(name);
}

bool is_defined_ahead(const char* name) {
    const link_map* object = _r_debug.r_map;
    for (; object != nullptr && object->l_ld != _DYNAMIC; object = object->l_next) {
        if (find_in(object, name) != nullptr) return true;
    }
    return false;
}

}  // namespace gputrace::shim
