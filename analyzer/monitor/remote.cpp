#include "analyzer/monitor/remote.h"

#include <fmt/format.h>
#include <sys/uio.h>

#include <algorithm>
#include <sstream>

#include "analyzer/monitor/proc.h"
#include "shim/format/file.h"

namespace gputrace::monitor {

bool Region::is_ours() const {
    return path.ends_with(format::kImageSuffix) || path.find("/libgputrace.so") != std::string::npos;
}

bool Region::is_device() const {
    return path.starts_with("/dev/") && !path.starts_with("/dev/shm/") && !path.starts_with("/dev/zero");
}

Remote::Remote(int32_t tid) : tid_(tid) {
    std::istringstream lines(read_text(fmt::format("/proc/{}/maps", tid)));
    for (std::string line; std::getline(lines, line);) {
        std::istringstream fields(line);
        Region region;
        char dash = 0;
        std::string access;
        fields >> std::hex >> region.begin >> dash >> region.end >> access >> region.offset >>
            region.file_system >> std::dec >> region.inode;
        if (!fields || access.size() != 4) continue;
        std::getline(fields >> std::ws, region.path);
        region.is_writable = access[1] == 'w';
        region.is_executable = access[2] == 'x';
        region.is_shared = access[3] == 's';
        regions_.push_back(std::move(region));
    }
}

size_t Remote::read(uint64_t address, std::span<std::byte> target) const {
    const Region* region = region_of(address);
    if (region != nullptr && region->is_device()) return 0;
    const iovec local{target.data(), target.size()};
    const iovec remote{reinterpret_cast<void*>(address), target.size()};
    return size_t(std::max<ssize_t>(0, process_vm_readv(tid_, &local, 1, &remote, 1, 0)));
}

std::vector<uint64_t> Remote::words(uint64_t address, size_t count) const {
    std::vector<uint64_t> found(count);
    found.resize(read(address, std::as_writable_bytes(std::span(found))) / sizeof(uint64_t));
    return found;
}

std::vector<uint64_t> Remote::words_of_stack(uint64_t address, size_t count) const {
    const Region* stack = region_of(address);
    return words(address, stack != nullptr
                              ? std::min<size_t>(count, (stack->end - address) / sizeof(uint64_t))
                              : count);
}

std::string Remote::bytes(uint64_t address, size_t count) const {
    std::string found(count, '\0');
    found.resize(read(address, std::as_writable_bytes(std::span(found))));
    return found;
}

const Region* Remote::region_of(uint64_t address) const {
    const auto after =
        std::upper_bound(regions_.begin(), regions_.end(), address,
                         [](uint64_t value, const Region& region) { return value < region.begin; });
    return after != regions_.begin() && address < after[-1].end ? &after[-1] : nullptr;
}

}  // namespace gputrace::monitor
