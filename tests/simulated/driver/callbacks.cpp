#include "tests/simulated/driver/callbacks.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <deque>

#include "tests/simulated/driver/call.h"

namespace simulated {
namespace {

struct Callback {
    Work work;
    CUstream stream;
};

auto& queue = *new std::deque<Callback>;
std::atomic<Ticket> queued, returned;

Callback take_next() {
    Call holds_lock("", Needs::nothing);
    Callback next = queue.front();
    queue.pop_front();
    return next;
}

void* run_callbacks(void*) {
    pthread_setname_np(pthread_self(), "cuda-EvtHandlr");
    this_thread.runs_callbacks = true;
    for (;;) {
        queued.wait(returned);
        auto [work, stream] = take_next();
        if (work.kind == Work::Kind::host_function)
            reinterpret_cast<CUhostFn>(work.target)(pointer_to(work.source));
        else
            reinterpret_cast<CUstreamCallback>(work.target)(stream, CUDA_SUCCESS, pointer_to(work.source));
        returned++;
        returned.notify_all();
    }
}

}  // namespace

Ticket queue_callback(const Work& work, CUstream stream) {
    if (queued == 0) {
        pthread_t thread;
        if (pthread_create(&thread, nullptr, run_callbacks, nullptr) != 0) abort();
        pthread_detach(thread);
    }
    queue.push_back({work, stream});
    Ticket ticket = ++queued;
    queued.notify_all();
    return ticket;
}

bool has_returned(Ticket ticket) { return returned >= ticket; }

void await_callback(Ticket ticket) {
    for (Ticket seen = returned; seen < ticket; seen = returned) returned.wait(seen);
}

}  // namespace simulated
