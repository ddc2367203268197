#include "shim/stacks/stack_walker.h"

#include <pthread.h>
#include <sys/auxv.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "shim/containers/hash_index.h"
#include "shim/file/trace_file.h"
#include "shim/stacks/crowding.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {

using Base = Location::Base;

static uintptr_t page_of(uintptr_t address) { return address & ~(arch::kPageSize - 1); }

// The registers of one walk. It reads only pages that are known to be readable, so a wrong rule or a
// smashed stack ends the walk and not the program.
class StackWalker::Unwinder {
public:
    enum class Outcome { stepped, complete, stuck };

    Unwinder(StackWalker& walker, const arch::Frame* frame)
        : walker_(walker),
          pc_(frame->return_address - 1),
          stack_pointer_(reinterpret_cast<uintptr_t>(frame + 1)),
          frame_pointer_slot_(reinterpret_cast<uintptr_t>(&frame->caller_frame_pointer)) {
        const auto address = reinterpret_cast<uintptr_t>(frame);
        if (!walker.covers(address)) walker.extend_home(address);
        stayed_home_ = walker.covers(address);
        walker.reads_[0] = &frame->return_address;
        walker.read_count_ = 1;
    }

    uintptr_t pc() const { return pc_; }
    bool stayed_home() const { return stayed_home_; }

    Outcome step(const FrameRule& rule) {
        if (rule.return_address.base == Base::undefined) return Outcome::complete;
        uintptr_t cfa = 0;
        if (!locate(rule.cfa, 0, cfa) || (rule.cfa_is_indirect && !read(cfa, cfa))) return Outcome::stuck;
        if (cfa <= stack_pointer_ && !rule.is_signal_frame) return Outcome::stuck;
        uintptr_t return_address = 0;
        if (!locate(rule.return_address, cfa, return_address) || !read(return_address, return_address)) {
            return Outcome::stuck;
        }
        if (return_address == 0) return Outcome::complete;
        if (rule.frame_pointer.base != Base::unchanged) {
            uintptr_t slot = 0;
            frame_pointer_slot_ = locate(rule.frame_pointer, cfa, slot) ? slot : 0;
            has_frame_pointer_ = false;
        }
        stack_pointer_ = cfa;
        pc_ = rule.is_signal_frame ? return_address : return_address - 1;
        return Outcome::stepped;
    }

private:
    bool locate(Location location, uintptr_t cfa, uintptr_t& address) {
        switch (location.base) {
            case Base::cfa: address = cfa; break;
            case Base::stack_pointer: address = stack_pointer_; break;
            case Base::frame_pointer:
                // Read only when needed: elsewhere the register holds data, which would spoil the memo.
                has_frame_pointer_ = has_frame_pointer_ || read(frame_pointer_slot_, frame_pointer_);
                if (!has_frame_pointer_) return false;
                address = frame_pointer_;
                break;
            default: return false;
        }
        address += location.offset;
        return true;
    }

    bool read(uintptr_t address, uintptr_t& value) {
        if (address % sizeof value != 0 || (!walker_.covers(address) && !reach(address))) return false;
        const auto* at = reinterpret_cast<const uintptr_t*>(address);
        value = *at;
        walker_.reads_[walker_.read_count_++] = at;
        return true;
    }

    bool reach(uintptr_t address) {
        // From a signal's own stack, a walk comes back to the thread's.
        walker_.extend_home(address);
        if (walker_.covers(address)) return true;
        stayed_home_ = false;
        if (page_of(address) != readable_page_ && !kernel::readable(address)) return false;
        readable_page_ = page_of(address);
        return true;
    }

    StackWalker& walker_;
    bool stayed_home_;
    uintptr_t readable_page_ = 1;
    uintptr_t pc_;
    uintptr_t stack_pointer_;
    uintptr_t frame_pointer_slot_;
    uintptr_t frame_pointer_ = 0;
    bool has_frame_pointer_ = false;
};

format::StackId StackWalker::recall_or_walk(const arch::Frame* frame) {
    if (epoch_ != module_epoch.load(std::memory_order_relaxed)) return walk(frame);
    const uint32_t key = key_of(frame);
    const Memo* set = set_for(key);
    for (const Memo* memo = set + 1; memo != set + kWays; ++memo) {
        if (still_holds(*memo, key, frame)) return (latest_ = memo)->stack;
    }
    return walk(frame);
}

[[gnu::noinline]] format::StackId StackWalker::walk(const arch::Frame* frame) {
    // acquire: pairs with notice_unloaded_modules.
    const uint32_t epoch = module_epoch.load(std::memory_order_acquire);
    if (epoch != epoch_) forget_memos();
    epoch_ = epoch;

    Unwinder unwinder(*this, frame);
    auto outcome = Unwinder::Outcome::stepped;
    unsigned depth = 0;
    bool has_interpreter = false;
    bool has_signal = false;
    while (outcome == Unwinder::Outcome::stepped && depth < kMostFrames) {
        const Code* code = code_at(unwinder.pc());
        if (code == nullptr) break;
        frames_[depth++] = code->id;
        has_interpreter = has_interpreter || (code->module != nullptr && code->module->is_interpreter);
        has_signal = has_signal || code->rule.is_signal_frame;
        outcome = unwinder.step(code->rule);
    }
    const bool cut_short = outcome != Unwinder::Outcome::complete;
    const format::StackId stack = intern_what_fits(kNativeRations, depth, [&](unsigned count, Growth growth) {
        if (cut_short || count < depth) frames_[count++] = CodeId::cut_short;
        const format::StackId kept = intern(count, growth);
        return kept != format::StackId::none ? std::optional(kept) : std::nullopt;
    });

    walked_ = {0, stack, 0, cut_short, (has_interpreter || cut_short) && !has_signal, 0, 0};
    latest_ = &walked_;
    if (stack != format::StackId::none && unwinder.stayed_home()) remember(frame);
    return stack;
}

format::StackId StackWalker::capture_outermost(const arch::Frame* frame) {
    constexpr unsigned kKept = 64;
    constexpr unsigned kDeepest = 1 << 22;
    Unwinder unwinder(*this, frame);
    auto outcome = Unwinder::Outcome::stepped;
    unsigned depth = 0;
    while (outcome == Unwinder::Outcome::stepped && depth < kDeepest) {
        const Code* code = code_at(unwinder.pc());
        if (code == nullptr) break;
        frames_[depth++ % kKept] = code->id;
        read_count_ = 1;
        outcome = unwinder.step(code->rule);
    }
    if (outcome != Unwinder::Outcome::complete || depth <= kMostFrames) return format::StackId::none;
    std::rotate(frames_, frames_ + depth % kKept, frames_ + kKept);
    return intern(kKept, Growth::allowed);
}

void StackWalker::remember(const arch::Frame* frame) {
    if (home_.end - home_.begin > INT32_MAX * sizeof(uintptr_t)) return;
    Memo memo = walked_;
    memo.groups = uint8_t((read_count_ + Group::kPlaces - 1) / Group::kPlaces);
    if (group_count_ + memo.groups > group_capacity_) make_room();
    memo.first = group_count_;
    group_count_ += memo.groups;
    for (unsigned i = 0; i < memo.groups * Group::kPlaces; ++i) {
        groups_[memo.first + i / Group::kPlaces].places[i % Group::kPlaces] =
            int32_t(reads_[std::min(i, read_count_ - 1)] - top());
    }
    memo.digest = digest_of(memo);
    memo.tag = tag_of(key_of(frame));
    Memo* set = set_for(key_of(frame));
    std::copy_backward(set, set + kWays - 1, set + kWays);
    *set = memo;
}

// Successive stacks share most of their outer frames, and those need no look-up.
format::StackId StackWalker::intern(unsigned depth, Growth growth) {
    unsigned level = 0;
    while (level < std::min(depth, previous_depth_) && previous_[level].code == frames_[depth - 1 - level])
        ++level;
    format::StackId stack = level == 0 ? format::StackId::none : previous_[level - 1].stack;
    for (; level < depth; ++level) {
        previous_depth_ = level;
        stack = extend_stack(stack, frames_[depth - 1 - level], growth);
        if (stack == format::StackId::none) return stack;
        previous_[level] = {frames_[depth - 1 - level], stack};
        previous_depth_ = level + 1;
    }
    return stack;
}

void StackWalker::forget_memos() {
    if (group_count_ != 0) std::memset(static_cast<void*>(memos_), 0, (set_mask_ + kWays) * sizeof(Memo));
    group_count_ = 0;
}

// A store that is not in use has no memos.
template <class Store>
void StackWalker::use(Store& store) {
    // In this order, so that a handler which leaves by longjmp finds no bound too large for its array.
    set_mask_ = group_capacity_ = 0;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    memos_ = store.memos[0];
    groups_ = store.groups;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    set_mask_ = uint32_t(std::size(store.memos) - 1) * kWays;
    group_capacity_ = uint32_t(std::size(store.groups));
}

void StackWalker::make_room() {
    constexpr uint32_t kOverflowsToGrow = 8;
    forget_memos();
    if (++overflows_ != kOverflowsToGrow) return;
    if (large_ == nullptr) large_ = static_cast<LargeStore*>(kernel::allocate(sizeof(LargeStore)));
    if (large_ != nullptr) use(*large_);
}

// libc puts a thread's descriptor at the top of its stack. The main thread's is far below its stack, at
// whose top the kernel leaves the random bytes.
void StackWalker::begin_thread() {
    forget_memos();
    use(small_);
    overflows_ = 0;
    const bool is_main = kernel::tid() == file_header().pid;
    const uintptr_t top = page_of(is_main ? getauxval(AT_RANDOM) : pthread_self());
    home_ = {top, top + arch::kPageSize};
    elsewhere_ = {};
}

// An address is in the thread's stack if no guard page lies between them.
void StackWalker::extend_home(uintptr_t address) {
    constexpr uintptr_t kLargestGap = 256 << 20;
    if (home_.begin - address > kLargestGap || elsewhere_.contains(address)) return;
    uintptr_t page = page_of(address);
    while (page < home_.begin && !elsewhere_.contains(page) && kernel::readable(page))
        page += arch::kPageSize;
    if (page == home_.begin) {
        home_.begin = page_of(address);
    } else {
        elsewhere_ = {page_of(address), elsewhere_.contains(page) ? elsewhere_.end : page};
    }
}

// The words that the latest capture depends on, innermost first, until `visit` returns false.
template <class Visit>
void StackWalker::for_each_read(Visit visit) const {
    const bool is_recalled = latest_ != &walked_;
    const uintptr_t* previous = nullptr;
    for (unsigned i = 0; i < (is_recalled ? latest_->groups * Group::kPlaces : read_count_); ++i) {
        const uintptr_t* at =
            is_recalled ? top() + groups_[latest_->first + i / Group::kPlaces].places[i % Group::kPlaces]
                        : reads_[i];
        if (std::exchange(previous, at) != at && !visit(at)) return;
    }
}

bool StackWalker::is_inside(const arch::Frame* frame, uintptr_t return_address) const {
    const uintptr_t* last = nullptr;
    bool is_found = false;
    for_each_read([&](const uintptr_t* at) {
        // The first is the capture's own.
        is_found = std::exchange(last, at) != nullptr && at == &frame->return_address;
        return !is_found;
    });
    return is_found ? *last == return_address : latest_->cut_short != 0 && last < &frame->return_address;
}

uint64_t StackWalker::owner_of(uintptr_t address) const {
    uint64_t hash = 0;
    unsigned callers = 0;
    for_each_read([&](const uintptr_t* at) {
        if (reinterpret_cast<uintptr_t>(at) < address || covers(*at)) return true;
        hash = hash_of(hash, *at);
        return ++callers < 4;
    });
    return hash;
}

}  // namespace gputrace::shim
