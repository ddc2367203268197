#pragma once

#include <cstdint>

#include "shim/format/file.h"
#include "shim/stacks/stack_tree.h"
#include "shim/system/arch.h"

namespace gputrace::shim {

// One thread's stack capture. It starts as zeros, with begin_thread().
//
// A walk depends on nothing but the words that it reads from the stack. So each walk is remembered with where
// it read and a 64-bit digest of what it found, and if that is still there, so is the stack. The words
// themselves would take four times the cache. Only walks within the thread's own stack are remembered: a
// fiber's stack, or what lies beside it, can be unmapped at any time.
class StackWalker {
public:
    [[gnu::always_inline]] format::StackId capture(const arch::Frame* frame) {
        const uint32_t key = key_of(frame);
        const Memo* set = set_for(key);
        if (epoch_ == module_epoch.load(std::memory_order_relaxed) && still_holds(*set, key, frame))
            [[likely]] {
            latest_ = set;
            return set->stack;
        }
        return recall_or_walk(frame);
    }

    // Only the outermost frames of a stack that is too deep to keep; or none, if its end cannot be reached.
    // Nothing can be asked of the latest capture afterwards.
    format::StackId capture_outermost(const arch::Frame* frame);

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
    static constexpr unsigned kWays = 8;
    static constexpr unsigned kMostFrames = 256;
    static constexpr unsigned kMostReads = 3 * kMostFrames + 1;

    // Places in the stack, in words from its top. A memo's last group is filled up with its last place.
    struct Group {
        static constexpr unsigned kPlaces = 4;
        int32_t places[kPlaces];
    };
    struct Memo {
        uint64_t digest;
        format::StackId stack;
        uint16_t first : 14;
        uint16_t cut_short : 1;
        uint16_t is_interpreting : 1;
        uint8_t groups;
        uint8_t tag;  // of its key; 0 if unused
    };
    template <unsigned Sets, unsigned Groups>
    struct MemoStore {
        alignas(64) Memo memos[Sets][kWays];
        Group groups[Groups];
    };
    // For the few threads that have many deep stacks, as a framework's have.
    using LargeStore = MemoStore<512, 16384>;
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

    static uint32_t key_of(const arch::Frame* frame) {
        return (reinterpret_cast<uintptr_t>(frame) * 8 + frame->return_address) * kSpread >> 32;
    }
    static uint8_t tag_of(uint32_t key) { return key >> 24 | 1; }
    Memo* set_for(uint32_t key) const { return memos_ + (key & set_mask_); }
    const uintptr_t* top() const { return reinterpret_cast<const uintptr_t*>(home_.end); }

    // Every factor is odd, so a change of any one word changes it.
    [[gnu::always_inline]] uint64_t digest_of(const Memo& memo) const {
        const uintptr_t* words = top();
        const Group* group = groups_ + memo.first;
        const Group* end = group + memo.groups;
        uint64_t digest = 0;
        do {
            const int32_t* at = group->places;
            digest =
                digest * kSpread + (words[at[0]] + words[at[1]] * 0xbf58476d1ce4e5b9 +
                                    words[at[2]] * 0x94d049bb133111eb + words[at[3]] * 0xd6e8feb86659fd93);
        } while (++group != end);
        return digest;
    }

    // Only the places of this very frame may be read: what is below it can have been unmapped.
    [[gnu::always_inline]] bool still_holds(const Memo& memo, uint32_t key, const arch::Frame* frame) const {
        return __builtin_expect(memo.tag == tag_of(key), 1) &&
               __builtin_expect(top() + groups_[memo.first].places[0] == &frame->return_address, 1) &&
               __builtin_expect(digest_of(memo) == memo.digest, 1);
    }

    [[gnu::noinline]] format::StackId recall_or_walk(const arch::Frame* frame);
    format::StackId walk(const arch::Frame* frame);
    void make_room();
    template <class Store>
    void use(Store& store);
    void remember(const arch::Frame* frame);
    template <class Visit>
    void for_each_read(Visit visit) const;
    format::StackId intern(unsigned depth, Growth growth);
    void extend_home(uintptr_t address);

    uint32_t epoch_;
    uint32_t set_mask_;
    Memo* memos_;
    Group* groups_;
    const Memo* latest_;
    Range home_;       // of the thread's own stack, from the deepest walk to the top
    Range elsewhere_;  // known not to be part of it
    uint32_t group_count_;
    uint32_t group_capacity_;
    uint32_t overflows_;
    uint32_t previous_depth_;
    uint32_t read_count_;
    LargeStore* large_;
    Memo walked_;  // the last walk's, whose places are in `reads_`
    const uintptr_t* reads_[kMostReads];
    CodeId frames_[kMostFrames + 1];  // of the walk in progress, innermost first
    Step previous_[kMostFrames + 1];  // of the last walk, outermost first
    MemoStore<32, 1024> small_;
};

}  // namespace gputrace::shim
