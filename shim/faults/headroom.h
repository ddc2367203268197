// Lets the recorder work in a process that has run out of descriptors, address space or mappings, which
// is when it has most to say.
#pragma once

#include <cerrno>

namespace gputrace::shim {

// Sets a little address space and a few mappings aside. Cheap after the first call.
void reserve_headroom();

// Gives those up while it exists.
class Headroom {
public:
    Headroom();
    Headroom(const Headroom&) = delete;
    Headroom& operator=(const Headroom&) = delete;
    ~Headroom();

private:
    bool was_reserved_;
};

// Runs `work` where it can open a file, or else as it is. It must only make system calls and write memory.
void with_spare_descriptors(void (*work)(void*), void* argument);

template <class Work>
void with_spare_descriptors(Work work) {
    with_spare_descriptors([](void* argument) { (*static_cast<Work*>(argument))(); }, &work);
}

// For an `attempt` that returns -errno: tries once more if the program has used up what it needs.
template <class Attempt>
long despite_limits(Attempt attempt) {
    long result = attempt();
    if (result != -EMFILE && result != -ENOMEM) return result;
    const Headroom headroom;
    with_spare_descriptors([&] { result = attempt(); });
    return result;
}

}  // namespace gputrace::shim
