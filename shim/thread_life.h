// A thread's record from before it runs until it has both ended and been joined or detached.
#pragma once

#include <atomic>
#include <cstdint>

#include "shim/file/mapped_table.h"
#include "shim/format/records.h"
#include "shim/ledger.h"

namespace gputrace::shim {

class ThreadLife {
public:
    // They come in any order, from up to three threads. After the last, the object is another thread's.
    enum Milestone : uint8_t { kCreatorReturned = 1, kEnded = 2, kJoinedOrDetached = 4 };

    // Null, and counted, if there is no room. Without a creator, the thread was found already running.
    static ThreadLife* begin(format::ThreadSerial creator, format::StackId stack, format::Ticks time);

    // By pthread_t. Null if the thread is unknown, or has ended and been joined or detached.
    static ThreadLife* find(uint64_t handle);

    static format::ThreadSerial next_serial();
    static void restart_after_fork();

    // Called by both the creator and the thread, since either can be the first to pass the handle on.
    void set_handle(uint64_t handle);

    // Once it runs, the thread may free the memory into which libc wrote its handle. So the creator
    // reads that only if the thread has not offered the handle, and the thread waits out that one read.
    void offer_handle(uint64_t handle);
    uint64_t learn_handle(const uint64_t* written_by_libc);

    // The thread exists, and counts against its creation site.
    void charge(format::Ticks time);

    // The thread could not be created.
    void cancel();

    // Its record is never reused. Only for the thread itself.
    void keep() { is_kept_ = true; }

    void join(format::ThreadSerial joiner, format::Ticks time);
    void detach(format::Ticks time);
    void reach(uint8_t milestones, format::Ticks time);

    format::ThreadRecord& record() const { return *stored_.record; }

    void* (*routine)(void*);
    void* argument;

private:
    Stored<format::ThreadRecord> stored_;
    SiteId site_;
    bool is_kept_;  // ordered by `reached_`
    std::atomic<format::ThreadSerial> serial_;
    std::atomic<uint64_t> handle_;
    std::atomic<uint8_t> reached_;
    enum class Handover : uint8_t { pending, being_read, done };
    std::atomic<Handover> handover_;
};

}  // namespace gputrace::shim
