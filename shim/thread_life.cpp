#include "shim/thread_life.h"

#include <cstring>

#include "shim/containers/count.h"
#include "shim/containers/hash_index.h"

namespace gputrace::shim {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr uint32_t kMostThreads = 1 << 20;
constexpr uint8_t kGone = ThreadLife::kEnded | ThreadLife::kJoinedOrDetached;
constexpr uint8_t kAll = kGone | ThreadLife::kCreatorReturned;

constinit RecyclingTable<format::ThreadRecord, format::Table::threads, kMostThreads, 2048> records{};
constinit Pool<ThreadLife, kMostThreads> lives{};  // by index in the file
constinit HashIndex by_handle{};
constinit std::atomic<uint32_t> last_serial{};

// One that its creator has counted tries again at its first call.
void count_lost_thread(bool is_by_creator) {
    static constinit std::atomic<int> counted_ahead{};
    if (is_by_creator) {
        ++counted_ahead;
    } else if (take_one(counted_ahead)) {
        // A forked child has its parent's number, and no loss of its own.
        if (std::atomic_ref(file_header().losses[size_t(format::Loss::threads)]).load() != 0) return;
    }
    count_loss(format::Loss::threads);
}

}  // namespace

format::ThreadSerial ThreadLife::next_serial() {
    return format::ThreadSerial(last_serial.fetch_add(1, kRelaxed) + 1);
}

ThreadLife* ThreadLife::begin(format::ThreadSerial creator, format::StackId stack, format::Ticks time) {
    const auto stored = records.take();
    ThreadLife* life = stored ? lives.ensure(stored.index) : nullptr;
    if (life == nullptr) {
        count_lost_thread(creator != format::ThreadSerial::none);
        return nullptr;
    }
    life->stored_ = stored;
    life->site_ = SiteId::none;
    life->is_kept_ = false;
    life->serial_.store(next_serial(), kRelaxed);
    life->handle_.store(0, kRelaxed);
    life->handover_.store(Handover::pending, kRelaxed);
    life->reached_.store(creator == format::ThreadSerial::none ? kAll & ~kEnded : 0, kRelaxed);
    withdraw(stored->serial);
    std::memset(stored.record, 0, offsetof(format::ThreadRecord, waits));
    stored->creator = creator;
    stored->creation_stack = stack;
    stored->created = time;
    commit(stored->serial, life->serial_.load(kRelaxed));
    return life;
}

ThreadLife* ThreadLife::find(uint64_t handle) {
    const uint32_t index = by_handle.find(hash_of(handle), [&](uint32_t i) {
        return lives[i].handle_.load(kRelaxed) == handle &&
               (lives[i].reached_.load(kRelaxed) & kGone) != kGone;
    });
    return index == 0 ? nullptr : &lives[index];
}

void ThreadLife::set_handle(uint64_t handle) {
    handle_.store(handle, kRelaxed);
    commit(stored_->handle, handle);
    // libc reuses a handle as soon as it is joined, which can be before the joiner has told us.
    const format::ThreadSerial serial = serial_.load(kRelaxed);
    const auto is_older = [&](uint32_t i) {
        return lives[i].handle_.load(kRelaxed) == handle && lives[i].serial_.load(kRelaxed) < serial;
    };
    while (const uint32_t older = by_handle.find(hash_of(handle), is_older))
        by_handle.erase(hash_of(handle), older);
    by_handle.insert(hash_of(handle), stored_.index,
                     [&](uint32_t i) { return lives[i].handle_.load(kRelaxed) == handle; });
}

void ThreadLife::offer_handle(uint64_t handle) {
    handle_.store(handle, kRelaxed);
    // Sequentially consistent, with learn_handle.
    Handover expected = Handover::pending;
    if (handover_.compare_exchange_strong(expected, Handover::done)) return;
    kernel::wait_briefly_for([&] { return handover_.load() == Handover::done; });
}

uint64_t ThreadLife::learn_handle(const uint64_t* written_by_libc) {
    Handover expected = Handover::pending;
    const bool is_first = handover_.compare_exchange_strong(expected, Handover::being_read);
    const uint64_t handle = is_first ? *written_by_libc : handle_.load(kRelaxed);
    handover_.store(Handover::done);
    set_handle(handle);
    return handle;
}

void ThreadLife::join(format::ThreadSerial joiner, format::Ticks time) {
    stored_->joiner = joiner;
    commit(stored_->joined, time);
    reach(kJoinedOrDetached, time);
}

void ThreadLife::detach(format::Ticks time) {
    stored_->detached = 1;
    reach(kJoinedOrDetached, time);
}

void ThreadLife::charge(format::Ticks time) {
    site_ = charge_site(format::Resource::thread, format::kUnknownDevice, stored_->creation_stack, 1, time);
}

void ThreadLife::cancel() {
    // Still committed, so that the serials have no gap; tid 0 says that it never ran.
    stored_->ended = stored_->created;
    records.give_back(stored_.index);
}

void ThreadLife::reach(uint8_t milestones, format::Ticks time) {
    // acq_rel: the thread that reaches the last one must see what the others wrote.
    const uint8_t before = reached_.fetch_or(milestones, std::memory_order_acq_rel);
    if (before == kAll || (before | milestones) != kAll) return;
    credit_site(site_, 1, time);
    by_handle.erase(hash_of(handle_.load(kRelaxed)), stored_.index);
    if (!is_kept_) records.give_back(stored_.index);
}

void ThreadLife::restart_after_fork() {
    records.abandon();
    lives.abandon();
    by_handle.abandon();
    last_serial.store(0);
}

}  // namespace gputrace::shim
