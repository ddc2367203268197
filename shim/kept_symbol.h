// The address of a library's function, as found for one caller. It is searched for again after a dlclose.
// During one a search would take the loader's lock, so then it stands while both are loaded.
#pragma once

#include <atomic>
#include <cstdint>

#include "shim/containers/pool.h"
#include "shim/recorder.h"
#include "shim/system/next_symbol.h"

namespace gputrace::shim {

// Starts as zeros.
class KeptSymbol {
public:
    // Calls `search` if nothing is kept, or that has gone. Null is never kept.
    template <class Search>
    void* get(uintptr_t caller, Search search) {
        const uint32_t closings = library_closings.load();
        // acquire: pairs with the store in keep.
        const uint32_t index = binding_.load(std::memory_order_acquire);
        Binding* const known = index != 0 ? &bindings[index] : nullptr;
        if (known != nullptr && known->checked.load(std::memory_order_relaxed) == closings) [[likely]]
            return known->address;
        // Whatever is seen during a dlclose may go before that ends.
        const bool may_go = is_unloading();
        const uint32_t checked = may_go ? closings - 1 : closings;
        if (known != nullptr && may_go && known->stands()) return known->renew(checked);
        void* address = search();
        if (address == nullptr) return nullptr;
        const Ends ends = ends_of_call(caller, reinterpret_cast<uintptr_t>(address), is_forked_child());
        if (known != nullptr && known->address == address && known->ends == ends)
            return known->renew(checked);
        keep(address, ends, checked);
        return address;
    }

private:
    // Only `checked` changes, so that no reader pairs one search's address with another's witnesses.
    struct Binding {
        void* address;
        Ends ends;
        std::atomic<uint32_t> checked;  // relaxed: a value of library_closings, for all of which it stands

        bool stands() const { return ends.caller.holds() && ends.callee.holds(); }

        void* renew(uint32_t closings) {
            checked.store(closings, std::memory_order_relaxed);
            return address;
        }
    };

    void keep(void* address, const Ends& ends, uint32_t checked) {
        const uint32_t index = bindings.add();
        if (index == 0) return;
        bindings[index].address = address;
        bindings[index].ends = ends;
        bindings[index].renew(checked);
        binding_.store(index, std::memory_order_release);
    }

    static inline constinit Pool<Binding, 1 << 19> bindings{};

    std::atomic<uint32_t> binding_;
};

}  // namespace gputrace::shim
