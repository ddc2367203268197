#include "shim/system/next_symbol.h"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <utility>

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

    // Whether the loader would pass its `name` over, for a caller that was linked to glibc's.
    bool has_own_version_of(const char* name) const {
        const void* address = find(name);
        bool is_own = false;
        for_each_version([&](unsigned index, const char* version) {
            is_own = is_own || (index > VER_NDX_GLOBAL && std::strncmp(version, "GLIBC_", 6) != 0 &&
                                find(name, version) == address);
        });
        return is_own;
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

    template <class Visit>
    void for_each_version(Visit visit) const {
        for (const char* at = definitions_; at != nullptr;) {
            const auto* definition = reinterpret_cast<const ElfW(Verdef)*>(at);
            const auto* first_name = reinterpret_cast<const ElfW(Verdaux)*>(at + definition->vd_aux);
            visit(definition->vd_ndx, strings_ + first_name->vda_name);
            at = definition->vd_next == 0 ? nullptr : at + definition->vd_next;
        }
    }

    bool is_version(unsigned index, const char* version) const {
        bool is_it = false;
        for_each_version([&](unsigned other, const char* name) {
            is_it = is_it || (other == index && std::strcmp(name, version) == 0);
        });
        return is_it;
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
const link_map* next_definer(const char* name, bool is_glibc_s = false) {
    const link_map* ahead = nullptr;
    bool passed_shim = false;
    for (const link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next) {
        if (object->l_ld == _DYNAMIC) {
            passed_shim = true;
        } else if (find_in(object, name) != nullptr &&
                   !(is_glibc_s && SymbolTable(object->l_addr, object->l_ld).has_own_version_of(name))) {
            if (passed_shim) return object;
            ahead = object;
        }
    }
    return ahead;
}

// Sequentially consistent: a reader and an unloader must not both miss each other.
constinit std::atomic<int> list_readers{};
constinit std::atomic<int> unloaders{};

// Never below zero: a thread that forks while it is counted finds itself uncounted in the child.
void leave(std::atomic<int>& count) {
    int seen = count.load();
    while (seen > 0 && !count.compare_exchange_weak(seen, seen - 1)) {
    }
}

// The loader's list. A dlopen that fails unmaps what it had appended, and no hook sees that.
class Objects {
public:
    explicit Objects(bool may_start_again) : may_start_again_(may_start_again) {}

    template <class Visit>
    void for_each(Visit visit) {
        for (const link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next) {
            if (object != _r_debug.r_map && !is_there_to_stay(*object)) return;
            visit(*object);
        }
    }

    // What comes before the shim may be another tool's hook, which has just called ours.
    template <class Visit>
    void for_each_later(Visit visit) {
        bool passed_shim = false;
        for_each([&](const link_map& object) {
            if (passed_shim) visit(SymbolTable(object.l_addr, object.l_ld));
            passed_shim = passed_shim || object.l_ld == _DYNAMIC;
        });
    }

    bool was_disturbed() const { return was_disturbed_; }

private:
    // From glibc 2.35 the loader says which objects are past failing. Before, it only announces a removal.
    bool is_there_to_stay(const link_map& object) {
        was_disturbed_ = was_disturbed_ || (may_start_again_ && _r_debug.r_state == r_debug::RT_DELETE);
        FoundObject found;  // NOLINT(cppcoreguidelines-pro-type-member-init): only written
        return !was_disturbed_ && (find_object_ == nullptr ||
                                   find_object_(reinterpret_cast<uintptr_t>(object.l_ld), &found) == 0);
    }

    FindObject find_object_ = object_finder();
    bool may_start_again_;
    bool was_disturbed_ = false;
};

// The loader's lock would keep the list still, but its holder may be waiting for this thread, or have been
// left behind by a fork. So it is taken only while objects are going, and never in a forked child.
template <class Search>
auto search_objects(bool is_forked_child, Search search) {
    if (is_forked_child) kernel::wait_briefly_for([] { return unloaders.load() == 0; });
    decltype(search(std::declval<Objects&>())) result{};
    ++list_readers;
    Objects unlocked(!is_forked_child);
    const bool is_still =
        is_forked_child ||
        (unloaders.load() == 0 && (object_finder() != nullptr || _r_debug.r_state == r_debug::RT_CONSISTENT));
    if (is_still) result = search(unlocked);
    leave(list_readers);
    if (is_still && !unlocked.was_disturbed()) return result;

    auto search_locked = [&] {
        Objects locked(false);
        result = search(locked);
    };
    dl_iterate_phdr(
        [](dl_phdr_info*, size_t, void* data) {
            (*static_cast<decltype(search_locked)*>(data))();
            return 1;
        },
        &search_locked);
    return result;
}

const link_map* object_around(Objects& objects, uintptr_t code) {
    const link_map* nearest = nullptr;
    objects.for_each([&](const link_map& object) {
        if (object.l_addr <= code && (nearest == nullptr || object.l_addr > nearest->l_addr))
            nearest = &object;
    });
    return nearest;
}

// The first definition in a library that `is_wanted`.
template <class Wanted>
void* first_definition(Objects& objects, const char* name, const char* version, Wanted is_wanted) {
    void* first = nullptr;
    objects.for_each_later([&](const SymbolTable& library) {
        void* address = first == nullptr ? library.find(name, version) : nullptr;
        if (address != nullptr && is_wanted(library)) first = address;
    });
    return first;
}

// Among several, the definition that the code at `caller` was linked against.
void* needed_definition(Objects& objects, const char* name, const char* version, uintptr_t caller) {
    if (const link_map* around = object_around(objects, caller)) {
        const SymbolTable user(around->l_addr, around->l_ld);
        const auto is_needed = [&](const SymbolTable& library) { return user.needs(library.soname()); };
        if (void* needed = first_definition(objects, name, version, is_needed)) return needed;
    }
    // After a tail call, the return address is in an object that knows nothing of CUDA.
    return first_definition(objects, name, version, [&](const SymbolTable& library) {
        bool is_needed = false;
        objects.for_each([&](const link_map& object) {
            const SymbolTable user(object.l_addr, object.l_ld);
            is_needed = is_needed || (user.needs(library.soname()) && user.imports(name));
        });
        return is_needed;
    });
}

struct Definitions {
    void* first;
    void* needed;  // null unless there are several
};

Definitions definitions_of(Objects& objects, const char* name, const char* version, uintptr_t caller) {
    void* first = nullptr;
    bool is_ambiguous = false;
    objects.for_each_later([&](const SymbolTable& library) {
        void* address = library.find(name, version);
        is_ambiguous = is_ambiguous || (address != nullptr && first != nullptr);
        if (first == nullptr) first = address;
    });
    if (first == nullptr && version != nullptr)
        first = first_definition(objects, name, nullptr, [](const SymbolTable&) { return true; });
    return {first, is_ambiguous ? needed_definition(objects, name, version, caller) : nullptr};
}

// The loader's own search, which looks through the global scope only.
void* global_symbol(const char* name, const char* version) {
    return version != nullptr
               ? reinterpret_cast<decltype(&dlvsym)>(next_libc_symbol("dlvsym"))(RTLD_NEXT, name, version)
               : reinterpret_cast<decltype(&dlsym)>(next_libc_symbol("dlsym"))(RTLD_NEXT, name);
}

}  // namespace

void* next_libc_symbol(const char* name, bool is_glibc_s) {
    return find_in(next_definer(name, is_glibc_s), name);
}

void* symbol_beside(const char* sibling, const char* name) { return find_in(next_definer(sibling), name); }

void* library_symbol(const char* name, const char* version, uintptr_t caller, bool is_forked_child) {
    const auto [first, needed] = search_objects(
        is_forked_child, [&](Objects& objects) { return definitions_of(objects, name, version, caller); });
    if (needed == nullptr || needed == first) return first;
    // A wheel has brought its own copy of a library. That counts unless another is in the global scope.
    void* global = global_symbol(name, version);
    if (global == nullptr) reinterpret_cast<decltype(&dlerror)>(next_libc_symbol("dlerror"))();
    return global != nullptr ? global : needed;
}

void* first_library_symbol(const char* name, bool is_forked_child) {
    return search_objects(is_forked_child, [&](Objects& objects) {
        return first_definition(objects, name, nullptr, [](const SymbolTable&) { return true; });
    });
}

void begin_unloading() {
    ++unloaders;
    kernel::wait_briefly_for([] { return list_readers.load() == 0; });
}

void end_unloading() { leave(unloaders); }

void restart_symbol_search_after_fork() {
    if (unloaders.load() != 0) unloaders.store(0);
    if (list_readers.load() != 0) list_readers.store(0);
}

bool is_exported_as(const char* name, const void* address, bool is_forked_child) {
    return search_objects(is_forked_child, [&](Objects& objects) {
        bool found = false;
        objects.for_each_later(
            [&](const SymbolTable& table) { found = found || table.find(name) == address; });
        return found;
    });
}

FindObject object_finder() {
    // relaxed: any thread finds the same. Every address that is not 1 is an answer.
    static constinit std::atomic<uintptr_t> known{1};
    if (known.load(std::memory_order_relaxed) == 1) {
        known.store(reinterpret_cast<uintptr_t>(symbol_beside("gnu_get_libc_version", "_dl_find_object")),
                    std::memory_order_relaxed);
    }
    return reinterpret_cast<FindObject>(known.load(std::memory_order_relaxed));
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
