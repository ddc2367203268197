#include "tests/simulated/nccl/meeting.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "tests/simulated/futex.h"

namespace simulated {

bool Meeting::open(const std::string& file, int ranks) {
    path = file;
    size = ranks;
    bytes_ = sizeof(uint32_t) * (kFixed + 2 * size_t(size) * (size + 1));
    const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (descriptor < 0) return false;
    void* memory = ftruncate(descriptor, off_t(bytes_)) == 0
                       ? mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0)
                       : MAP_FAILED;
    close(descriptor);
    words_ = static_cast<uint32_t*>(memory);
    return memory != MAP_FAILED;
}

void Meeting::leave() { munmap(words_, bytes_); }

void Meeting::join() {
    count_up(words_[kJoined], size);
    if (has_all()) unlink(path.c_str());
}

void Meeting::await_all() const { await_count(words_[kJoined], size); }

bool Meeting::has_all() const { return has_reached(words_[kJoined], size); }

void Meeting::meet(uint32_t position, uint32_t what) {
    // No rank is more than one position ahead of another.
    const std::atomic_ref agenda(reinterpret_cast<uint64_t*>(words_)[position % 2]);
    const uint64_t mine = uint64_t{position} << 32 | what;
    uint64_t first = agenda.load();
    if (first >> 32 != position && agenda.compare_exchange_strong(first, mine)) first = mine;
    if (first == mine) count_up(words_[kArrivals], size);
    await_count(words_[kArrivals], position * size);
}

}  // namespace simulated
