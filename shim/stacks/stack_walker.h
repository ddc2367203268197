#pragma once

#include <cstdint>
#include <span>

#include "shim/format/file.h"
#include "shim/stacks/stack_tree.h"
#include "shim/system/arch.h"

namespace gputrace::shim {

// One thread's stack capture. It starts as zeros, with begin_thread().
//
// A walk depends on nothing but the words that it reads from the stack. So each walk is remembered with
// those words, and if they are all still there, so is the stack. Only walks within the thread's own stack are
// remembered: a fiber's stack, or what lies beside it, can be unmapped at any time.
class StackWalker {
public:
    [[gnu::always_inline]] format::StackId capture(const arch::Frame* frame) {
        Memo* set = set_for(frame);
        if (epoch_ == module_epoch.load(std::memory_order_relaxed) && set->frame == frame &&
            still_holds(*set)) [[likely]] {
            latest_ = set;
            return set->stack;
        }
        return recall_or_walk(frame, set);
    }

    // Whether the latest capture was made inside the call that had this frame and return address.
    bool is_inside(const arch::Frame* frame, uintptr_t return_address) const;

    // Whether the latest capture was inside an interpreter whose frames can be trusted. They cannot be in a
    // signal handler, which may have caught one half made, or once the stack has been unwound past them.
    bool is_interpreting() const { return latest_->is_interpreting != 0; }

    // Whether `address` is in the part of this thread's stack that walks have covered.
    bool covers(uintptr_t address) const { return home_.contains(address); }
    uintptr_t low() const { return home_.begin; }
    uintptr_t high() const { return home_.end; }

    // Tells apart the calls whose frames have held `address`, by their callers in the latest capture.
    uint64_t owner_of(uintptr_t address) const;

    // For the calling thread, which is new to this walker.
    void begin_thread();

    // After a walk that was interrupted for good.
    void forget_memos();

private:
    static constexpr uint64_t kSpread = 0x9e3779b97f4a7c15;
    static constexpr unsigned kWays = 4;
    static constexpr unsigned kMostFrames = 256;
    static constexpr unsigned kGroup = 4;  // checks are compared this many at a time
    static constexpr unsigned kMostChecksPerWalk = 3 * kMostFrames + kGroup;

    struct Check {
        const uintptr_t* at;
        uintptr_t value;
    };
    struct Memo {
        const arch::Frame* frame;
        format::StackId stack;
        uint16_t first;
        uint8_t groups;
        uint8_t padding : 2;  // checks that fill up the last group
        uint8_t cut_short : 1;
        uint8_t is_interpreting : 1;
    };
    template <unsigned Sets, unsigned Checks>
    struct MemoStore {
        alignas(64) Memo memos[Sets][kWays];
        Check checks[Checks];
    };
    // For the few threads that have many deep stacks, as a framework's have.
    using LargeStore = MemoStore<1024, 65536>;
    struct Range {
        uintptr_t begin;
        uintptr_t end;
        bool contains(uintptr_t address) const { return address - begin < end - begin; }
    };
    struct Step {
        CodeId code;
        format::StackId stack;
    };
    class Unwinder;

    Memo* set_for(const arch::Frame* frame) const {
        return memos_ + ((reinterpret_cast<uintptr_t>(frame) * 31 + frame->return_address) * kSpread >> 32 &
                         set_mask_);
    }

    [[gnu::always_inline]] bool still_holds(const Memo& memo) const {
        const Check* check = checks_ + memo.first;
        const Check* end = check + memo.groups * kGroup;
        do {
            // All are in the thread's own stack, so reading past a difference is
            // safe.
            if (((*check[0].at ^ check[0].value) | (*check[1].at ^ check[1].value) |
                 (*check[2].at ^ check[2].value) | (*check[3].at ^ check[3].value)) != 0) [[unlikely]] {
                return false;
            }
        } while ((check += kGroup) != end);
        return true;
    }

    format::StackId recall_or_walk(const arch::Frame* frame, const Memo* set);
    format::StackId walk(const arch::Frame* frame);
    void make_room();
    template <class Store>
    void use(Store& store);
    std::span<const Check> latest_checks() const;
    format::StackId intern(unsigned depth);
    void extend_home(uintptr_t address);

    uint32_t epoch_;
    uint32_t set_mask_;
    Memo* memos_;
    Check* checks_;
    const Memo* latest_;
    Range home_;       // of the thread's own stack, from the deepest walk to the top
    Range elsewhere_;  // known not to be part of it
    uint32_t check_count_;
    uint32_t check_capacity_;
    uint32_t overflows_;
    uint32_t previous_depth_;
    LargeStore* large_;
    CodeId frames_[kMostFrames + 1];  // of the walk in progress, innermost first
    Step previous_[kMostFrames + 1];  // of the last walk, outermost first
    MemoStore<64, 4096> small_;
};

}  // namespace gputrace::shim
