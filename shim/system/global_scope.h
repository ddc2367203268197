// Where a library stands in the global scope. Only dlsym would tell, and that waits for another thread's
// dlopen, whose constructor may be waiting for this thread. So the loader's own list is read.
#pragma once

#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>

#include "shim/system/kernel.h"

namespace gputrace::shim {

class GlobalScope {
public:
    static constexpr uint32_t kAbsent = UINT32_MAX;

    // From the loader's `_rtld_global`. Nothing if that is not laid out as expected.
    static std::optional<GlobalScope> in(const void* loader_state) {
        const auto* first = static_cast<const Namespace*>(loader_state);
        if (first == nullptr || first->program != _r_debug.r_map ||
            !kernel::readable(reinterpret_cast<uintptr_t>(first->scope)))
            return std::nullopt;
        const GlobalScope scope(*first->scope);
        return scope.position_of(*first->program) == 0 ? std::optional(scope) : std::nullopt;
    }

    // A dlopen may replace the array and free the old one, so only the kernel reads it. A dlclose moves
    // entries towards the front, so a search from the back meets each that stays.
    uint32_t position_of(const link_map& object) const {
        constexpr uint32_t kMostObjects = 1 << 16;
        const auto wanted = reinterpret_cast<uintptr_t>(&object);
        for (;;) {
            // acquire: the loader grows the array before the count.
            uint32_t at = std::min(list_->count.load(std::memory_order_acquire), kMostObjects);
            const uintptr_t objects = list_->objects.load(std::memory_order_acquire);
            const auto is_at = [&](uintptr_t entry) {
                return kernel::word_equals(entry, uint32_t(wanted)) &&
                       kernel::word_equals(entry + 4, uint32_t(wanted >> 32));
            };
            while (at != 0 && !is_at(objects + (at - 1) * sizeof wanted)) --at;
            if (list_->objects.load() == objects) return at != 0 ? at - 1 : kAbsent;
        }
    }

private:
    struct List {
        std::atomic<uintptr_t> objects;
        std::atomic<uint32_t> count;
    };

    struct Namespace {
        const link_map* program;
        uint32_t loaded;
        const List* scope;
    };

    explicit GlobalScope(const List& list) : list_(&list) {}

    const List* list_;
};

}  // namespace gputrace::shim
