#include "shim/system/next_symbol.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <utility>

#include "shim/containers/count.h"
#include "shim/system/global_scope.h"
#include "shim/system/kernel.h"
#include "shim/system/symbol_table.h"

namespace gputrace::shim {
namespace {

void* find_in(const link_map* object, const char* name) {
    if (object == nullptr) return nullptr;
    const SymbolTable table(*object);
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
                   !(is_glibc_s && SymbolTable(*object).has_own_version_of(name))) {
            if (passed_shim) return object;
            ahead = object;
        }
    }
    return ahead;
}

// Sequentially consistent: a reader and an unloader must not both miss each other. A thread that forks
// while it is counted finds itself uncounted in the child.
constinit std::atomic<int> list_readers{};
constinit std::atomic<int> unloaders{};
// How many of those are this thread's. It is then in a destructor, and waiting for them is no use.
[[gnu::tls_model("initial-exec")]] constinit thread_local int own_unloadings = 0;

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
            if (passed_shim) visit(SymbolTable(object));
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
    if (is_forked_child) kernel::wait_briefly_for([] { return unloaders.load() <= own_unloadings; });
    decltype(search(std::declval<Objects&>())) result{};
    ++list_readers;
    Objects unlocked(!is_forked_child);
    const bool is_still =
        is_forked_child ||
        (unloaders.load() == 0 && (object_finder() != nullptr || _r_debug.r_state == r_debug::RT_CONSISTENT));
    if (is_still) result = search(unlocked);
    take_one(list_readers);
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
        void* address = first == nullptr ? library.find_function(name, version) : nullptr;
        if (address != nullptr && is_wanted(library)) first = address;
    });
    return first;
}

bool needs_through(Objects& objects, const SymbolTable& user, const char* library, unsigned others) {
    if (others == 0) return user.needs(library);
    bool does = false;
    objects.for_each([&](const link_map& object) {
        const SymbolTable between(object);
        does = does || (user.needs(between.soname()) && needs_through(objects, between, library, others - 1));
    });
    return does;
}

// The one in the library that the loader has given `user` for its other imports.
void* preferred_definition(Objects& objects, const char* name, const char* version, const SymbolTable& user) {
    return first_definition(objects, name, version, [&](const SymbolTable& library) {
        const auto has_lost = [&](const SymbolTable& rival) {
            return rival != library && user.prefers(library, rival);
        };
        return first_definition(objects, name, version, has_lost) != nullptr;
    });
}

// Among several, the definition for the code at `caller`: its own, the one it is bound to, or the nearest.
void* needed_definition(Objects& objects, const char* name, const char* version, uintptr_t caller) {
    constexpr unsigned kMostBetween = 2;
    if (const link_map* around = object_around(objects, caller)) {
        const SymbolTable user(*around);
        void* needed = first_definition(objects, name, version,
                                        [&](const SymbolTable& library) { return library == user; });
        if (needed == nullptr) needed = preferred_definition(objects, name, version, user);
        for (unsigned others = 0; needed == nullptr && others <= kMostBetween; ++others) {
            needed = first_definition(objects, name, version, [&](const SymbolTable& library) {
                return needs_through(objects, user, library.soname(), others);
            });
        }
        if (needed != nullptr) return needed;
    }
    // After a tail call, the return address is in an object that knows nothing of CUDA.
    return first_definition(objects, name, version, [&](const SymbolTable& library) {
        bool is_needed = false;
        objects.for_each([&](const link_map& object) {
            const SymbolTable user(object);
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
        void* address = library.find_function(name, version);
        is_ambiguous = is_ambiguous || (address != nullptr && first != nullptr);
        if (first == nullptr) first = address;
    });
    if (first == nullptr && version != nullptr)
        first = first_definition(objects, name, nullptr, [](const SymbolTable&) { return true; });
    return {first, is_ambiguous ? needed_definition(objects, name, version, caller) : nullptr};
}

// Those that were loaded at start-up come first in the list: all up to libc, and then what one of them needs.
const link_map* last_of_start_up(Objects& objects) {
    const link_map* last = nullptr;
    bool has_passed_libc = false;
    objects.for_each([&](const link_map& object) {
        if (object.l_prev != last) return;
        const SymbolTable table(object);
        bool is_needed = false;
        bool is_a_second_copy = false;  // which was opened by its path, and can go again
        for (const link_map* earlier = last; earlier != nullptr; earlier = earlier->l_prev) {
            const SymbolTable other(*earlier);
            is_needed = is_needed || other.needs(table.soname());
            is_a_second_copy = is_a_second_copy || other.answers_to(table.soname());
        }
        if (!has_passed_libc || (is_needed && !is_a_second_copy)) last = &object;
        has_passed_libc = has_passed_libc || std::strcmp(table.soname(), "libc.so.6") == 0;
    });
    return last;
}

const link_map* end_of_start_up(bool is_forked_child) {
    // relaxed: any thread finds the same.
    static constinit std::atomic<const link_map*> known{};
    if (known.load(std::memory_order_relaxed) == nullptr)
        known.store(search_objects(is_forked_child, last_of_start_up), std::memory_order_relaxed);
    return known.load(std::memory_order_relaxed);
}

// They lead every caller's scope, and never go. A later preload is among them.
void* definition_of_start_up(const char* name, const char* version, Match match, bool is_forked_child) {
    void* first = nullptr;
    for (const link_map* object = end_of_start_up(is_forked_child); object != nullptr;
         object = object->l_prev) {
        if (object->l_ld == _DYNAMIC) return first;
        const SymbolTable library(*object);
        void* address = library.find_function(name, version);
        if (address == nullptr && match == Match::as_the_loader)
            address = library.find_unversioned_function(name);
        if (address != nullptr) first = address;
    }
    return nullptr;
}

// The loader's own search, which looks through the global scope only, and takes its lock.
void* ask_the_loader(const char* name, const char* version) {
    // Not another tool's, for which RTLD_NEXT would begin behind that tool.
    void* real = symbol_beside("dlinfo", version != nullptr ? "dlvsym" : "dlsym");
    void* found = version != nullptr ? reinterpret_cast<decltype(&dlvsym)>(real)(RTLD_NEXT, name, version)
                                     : reinterpret_cast<decltype(&dlsym)>(real)(RTLD_NEXT, name);
    if (found == nullptr) reinterpret_cast<decltype(&dlerror)>(next_libc_symbol("dlerror"))();
    return found;
}

struct Placed {
    void* address = nullptr;
    uint32_t position = GlobalScope::kAbsent;

    bool operator==(const Placed&) const = default;
};

// Among the objects after the shim and before `end`, which may be null.
Placed first_in(const GlobalScope& scope, Objects& objects, const char* name, const char* version,
                const link_map* end) {
    Placed first;
    bool is_among = false;
    objects.for_each([&](const link_map& object) {
        is_among = is_among && &object != end;
        void* address = is_among ? SymbolTable(object).find_function(name, version) : nullptr;
        is_among = is_among || object.l_ld == _DYNAMIC;
        const uint32_t position = address != nullptr ? scope.position_of(object) : GlobalScope::kAbsent;
        if (position < first.position) first = {address, position};
    });
    return first;
}

// The first definition after the shim in the global scope. With a `user`, only one that was loaded before
// that code, which imports the name.
void* global_symbol(const char* name, const char* version, uintptr_t user, bool is_forked_child) {
    const std::optional<GlobalScope> scope =
        GlobalScope::in(symbol_beside("__libc_stack_end", "_rtld_global"));
    if (!scope) return user == 0 ? ask_the_loader(name, version) : nullptr;
    return search_objects(is_forked_child, [&](Objects& objects) -> void* {
        const link_map* end = user != 0 ? object_around(objects, user) : nullptr;
        if (user != 0 && (end == nullptr || !SymbolTable(*end).imports(name))) return nullptr;
        // A dlclose closes up the scope without the list's lock, between our looks at two candidates.
        constexpr int kMostLooks = 16;
        Placed first = first_in(*scope, objects, name, version, end);
        for (int looks = 1; looks < kMostLooks; ++looks) {
            const Placed before = std::exchange(first, first_in(*scope, objects, name, version, end));
            if (before == first) break;
        }
        return first.address;
    });
}

// Its imports that are not hooked show which of two copies the loader has given the code at `caller`.
bool is_bound_to(uintptr_t caller, const void* function, const void* rival, bool is_forked_child) {
    return search_objects(is_forked_child, [&](Objects& objects) {
        const link_map* user = object_around(objects, caller);
        const link_map* one = object_around(objects, reinterpret_cast<uintptr_t>(function));
        const link_map* other = object_around(objects, reinterpret_cast<uintptr_t>(rival));
        return user != nullptr && one != nullptr && other != nullptr &&
               SymbolTable(*user).prefers(SymbolTable(*one), SymbolTable(*other));
    });
}

}  // namespace

void* next_libc_symbol(const char* name, bool is_glibc_s) {
    return find_in(next_definer(name, is_glibc_s), name);
}

void* symbol_beside(const char* sibling, const char* name) { return find_in(next_definer(sibling), name); }

void* library_symbol(const char* name, const char* version, uintptr_t caller, bool is_forked_child,
                     Match match) {
    if (void* address = definition_of_start_up(name, version, match, is_forked_child)) return address;
    const auto [first, needed] = search_objects(
        is_forked_child, [&](Objects& objects) { return definitions_of(objects, name, version, caller); });
    if (needed == nullptr) return first;
    // A wheel has brought its own copy of a library. That counts unless another is in the global scope. If
    // its own came first, that other may have come after the wheel was bound.
    void* global = global_symbol(name, version, needed == first ? caller : 0, is_forked_child);
    if (global == nullptr || global == needed) return needed;
    return is_bound_to(caller, needed, global, is_forked_child) ? needed : global;
}

std::optional<void*> symbol_of_library(const char* soname, const char* name, bool is_forked_child) {
    return search_objects(is_forked_child, [&](Objects& objects) {
        std::optional<void*> found;
        objects.for_each_later([&](const SymbolTable& library) {
            if (!found && std::strcmp(library.soname(), soname) == 0) found = library.find_function(name);
        });
        return found;
    });
}

void* first_library_symbol(const char* name, bool is_forked_child) {
    return search_objects(is_forked_child, [&](Objects& objects) {
        return first_definition(objects, name, nullptr, [](const SymbolTable&) { return true; });
    });
}

Ends ends_of_call(uintptr_t caller, uintptr_t callee, bool is_forked_child) {
    for (const link_map* object = end_of_start_up(is_forked_child); object != nullptr;
         object = object->l_prev) {
        if (SymbolTable(*object).has_code_at(reinterpret_cast<const void*>(callee))) return {};
    }
    return search_objects(is_forked_child, [&](Objects& objects) {
        const auto witness = [&](uintptr_t code) {
            const link_map* object = object_around(objects, code);
            return object != nullptr ? FileWitness::of(*object) : FileWitness{};
        };
        return Ends{witness(caller), witness(callee)};
    });
}

void begin_unloading() {
    ++own_unloadings;
    ++unloaders;
    ++library_closings;
    kernel::wait_briefly_for([] { return list_readers.load() == 0; });
}

void end_unloading() {
    take_one(unloaders);
    --own_unloadings;
}

bool is_unloading() { return unloaders.load() != 0; }

void restart_symbol_search_after_fork() {
    if (unloaders.load() != own_unloadings) unloaders.store(own_unloadings);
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
