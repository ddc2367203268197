// How the model's things are named in sentences and tables.
#pragma once

#include <string>
#include <vector>

#include "analyzer/model/run.h"

namespace gputrace::wording {

std::string duration(Time time);                               // "1.2 s"
std::string bytes(uint64_t count);                             // "1.5 GiB"
std::string counted(uint64_t count, const std::string& noun);  // "3 threads"
std::string amount(Resource resource, uint64_t amount);        // "2 MiB of device memory", "3 threads"
std::string device(const Run& run, const std::optional<Device>& device);  // "device 0 (NVIDIA H100)"
std::string listed(const std::vector<std::string>& items);                // "a, b and c"
void end_sentence(std::string& text);  // with a full stop, unless a quoted message has ended it
std::string capitalized(std::string text);
std::string signal(int number);                                 // "SIGKILL"
std::string ending(const Ending& ending);                       // "was killed by SIGKILL"
std::string lock_kind(LockKind kind);                           // "spin lock"
std::string lock_name(const Run& run, const LockUse& lock);     // "cache_lock", or its address
std::string lock(const Run& run, const LockUse& lock);          // "mutex cache_lock"
std::string lock_in_mode(const Run& run, const LockUse& lock);  // "rwlock index for reading"
std::string thread(const Run& run, ThreadId id);                // "thread 812 (loader)"
std::string holder(const Run& run, const Hold& hold);           // as `thread`
std::string place(const Stack& stack);                          // "refill (pool.cpp:12)"

// The same, but past a pool or wrapper that other call sites acquire through too.
std::string place_past_helpers(const Run& run, StackRef stack);

// "ValueError in load (data.py:7): bad record", with the first line of its message. It ends a sentence.
std::string exception(const std::string& type, const Stack& stack, std::string_view message);
std::string exception(const Run& run, const Exception& raised);

// "queue.Queue.get": what the program itself called, if the stack is inside one of the standard library's
// primitives; otherwise empty.
std::string python_primitive(const Stack& stack);

std::string wait(const Run& run, const Thread& thread);   // "waits for mutex cache_lock"
std::string doing(const Run& run, const Sighting& seen);  // "waits for room in a full pipe"

}  // namespace gputrace::wording
