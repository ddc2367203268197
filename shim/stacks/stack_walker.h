#pragma once

#include <cstdint>

#include "shim/format/file.h"
#include "shim/stacks/stack_tree.h"
#include "shim/system/arch.h"

namespace gputrace::shim {

// One thread's stack capture. All zeros is its initial state.
//
// A walk depends on nothing but the words that it reads from the stack. So each walk is remembered with
// those words, and if they are all still there, so is the stack. They are compared in the order in
// which they were read. Only walks within the thread's own stack are remembered: a fiber's stack, or
// what lies beside it, can be unmapped at any time.
class StackWalker {
public:
    [[gnu::always_inline]] format::StackId capture(const arch::Frame* frame) {
        Memo* set = memos_[(reinterpret_cast<uintptr_t>(frame) * 31 + frame->return_address) * kSpread >> 58];
        if (epoch_ == module_epoch.load(std::memory_order_relaxed)) [[likely]] {
            for (Memo* memo = set; memo != set + kWays; ++memo) {
                if (memo->frame == frame && still_holds(*memo)) {
                    latest_ = memo;
                    return memo->stack;
                }
            }
        }
        return walk(frame, set);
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
    static constexpr unsigned kMostChecksPerWalk = 3 * kMostFrames + 1;

    struct Check {
        const uintptr_t* at;
        uintptr_t value;
    };
    struct Memo {
        const arch::Frame* frame;
        format::StackId stack;
        uint16_t first;
        uint16_t count : 14;
        uint16_t cut_short : 1;
        uint16_t is_interpreting : 1;
    };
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

    bool still_holds(const Memo& memo) const {
        const Check* end = checks_ + memo.first + memo.count;
#pragma GCC unroll 4
        for (const Check* check = checks_ + memo.first; check != end; ++check) {
            if (*check->at != check->value) return false;
        }
        return true;
    }

    format::StackId walk(const arch::Frame* frame, Memo* set);
    format::StackId intern(unsigned depth);
    void extend_home(uintptr_t address);

    uint32_t epoch_;
    uint32_t check_count_;
    uint32_t previous_depth_;
    const Memo* latest_;
    Range home_;       // of the thread's own stack, from the deepest walk to the top
    Range elsewhere_;  // known not to be part of it
    Memo memos_[64][kWays];
    CodeId frames_[kMostFrames + 1];  // of the walk in progress, innermost first
    Step previous_[kMostFrames + 1];  // of the last walk, outermost first
    Check checks_[8192];
};

}  // namespace gputrace::shim
