// Builds a run in a few lines. Each step happens a millisecond after the one before.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "analyzer/diagnoses/diagnoses.h"

namespace gputrace::test {

using namespace std::chrono_literals;

// A stack of one frame.
struct At {
    std::string function = "somewhere";
    std::string module = "/job/train";
};
inline At at(std::string function, std::string module = "/job/train") {
    return {std::move(function), std::move(module)};
}

struct Lock {
    Lock(const char* lock_name) : name(lock_name) {}  // NOLINT(google-explicit-constructor)

    Lock with(format::LockFlag flag) const {
        return changed([&](Lock& lock) { lock.flags |= flag; });
    }
    Lock shared() const {
        return changed([](Lock& lock) { lock.is_shared = true; });
    }
    Lock semaphore() const {
        return changed([](Lock& lock) { lock.kind = LockKind::semaphore; });
    }
    Lock for_reading() const {
        return changed([](Lock& lock) {
            lock.kind = LockKind::rwlock;
            lock.mode = LockMode::read;
        });
    }

    template <class Change>
    Lock changed(Change change) const {
        Lock copy = *this;
        change(copy);
        return copy;
    }

    std::string name;
    LockKind kind = LockKind::mutex;
    LockMode mode = LockMode::exclusive;
    uint8_t flags = 0;
    bool is_shared = false;
};

class TraceBuilder {
public:
    class Actor {
    public:
        Actor(TraceBuilder& trace, ThreadId id) : trace_(trace), id_(id) {}

        Actor& acquires(const Lock& lock, const At& place = {});
        Actor& releases(const Lock& lock);
        Actor& nests(const Lock& outer, const Lock& inner, const At& place = {});
        Actor& waits_for(const Lock& lock, const At& place = {}, bool is_timed = false);
        Actor& idles_on(const Lock& mutex, const At& place = {});
        Actor& creates(int tid);
        Actor& joins(int tid);
        Actor& waits_to_join(int tid, const At& place = {});
        Actor& forks(int pid, const At& place = {});
        Actor& waits_for_child(int pid, const At& place = {});
        Actor& exits();

    private:
        Thread& self() { return trace_.run.threads[size_t(id_)]; }
        Actor& wait(WaitKind kind, uint64_t object, const LockUse& use, bool is_timed = false);

        TraceBuilder& trace_;
        ThreadId id_;
    };

    TraceBuilder();

    // Made on first use. A thread that nobody creates was there from the start.
    Actor thread(int pid, int tid);
    void ends(int pid, Ending::Kind kind, int code = 0);
    void passes(Time time) { now_ += time; }

    // The site holds each of these amounts in turn, one every `period`.
    void holds(const At& place, const std::vector<uint64_t>& levels, Time period,
               Resource resource = Resource::device_memory);

    Run run;

private:
    struct FakeNames;

    ProcessId process(int pid);
    ThreadId thread_id(int pid, int tid);
    StackRef stack(ProcessId process, const At& place);
    LockUse use(ProcessId process, const Lock& lock, const At& place);
    Time tick() { return now_ += 1ms; }

    FakeNames* names_;
    std::map<ThreadId, Time> since_;
    Time now_{};
};

struct Verdict {
    Findings findings;

    // Of the first finding: "error deadlock", or "nothing".
    std::string is() const;
    bool blames(const std::string& function) const;
    bool pities(const std::string& function) const;
    bool is_alarming() const { return gputrace::is_alarming(findings); }
};

inline Verdict verdict(const TraceBuilder& trace) { return {gputrace::verdict(trace.run)}; }

}  // namespace gputrace::test
