#include "analyzer/monitor/gpus.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

#include "analyzer/read/trace_folder.h"

namespace gputrace::monitor {
namespace {

// The few structures of NVML's public interface that are needed, since its header comes with no wheel of the
// runtime's.
using Card = void*;
struct Utilization {
    unsigned gpu;
    unsigned memory;
};
struct Memory {
    unsigned long long total;
    unsigned long long free;
    unsigned long long used;
};
struct ProcessMemory {
    unsigned pid;
    unsigned long long used;
};

class Nvml {
public:
    bool start() const { return library_ != nullptr && call("nvmlInit_v2"); }

    std::vector<GpuUsage> sample() const {
        unsigned count = 0;
        call("nvmlDeviceGetCount_v2", &count);
        std::vector<GpuUsage> cards;
        for (unsigned index = 0; index < count; ++index) {
            Card card = nullptr;
            if (call("nvmlDeviceGetHandleByIndex_v2", index, &card)) cards.push_back(usage_of(card, index));
        }
        return cards;
    }

private:
    template <class... Arguments>
    bool call(const char* name, Arguments... arguments) const {
        auto* function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
        return function != nullptr && function(arguments...) == 0;
    }

    std::string text(const char* name, Card card) const {
        char buffer[128] = {};
        call(name, card, &buffer[0], unsigned(sizeof buffer - 1));
        return buffer;
    }

    GpuUsage usage_of(Card card, unsigned index) const {
        Utilization utilization{};
        Memory memory{};
        int major = 0;
        int minor = 0;
        const bool knows_utilization = call("nvmlDeviceGetUtilizationRates", card, &utilization);
        call("nvmlDeviceGetMemoryInfo", card, &memory);
        call("nvmlDeviceGetCudaComputeCapability", card, &major, &minor);
        GpuUsage usage{read::this_host(),
                       text("nvmlDeviceGetUUID", card),
                       text("nvmlDeviceGetName", card),
                       int(index),
                       major * 10 + minor,
                       knows_utilization ? int(utilization.gpu) : -1,
                       memory.used,
                       {}};
        ProcessMemory processes[256] = {};
        unsigned count = std::size(processes);
        // The first version of this call, which every driver has.
        if (!call("nvmlDeviceGetComputeRunningProcesses", card, &count, &processes[0])) count = 0;
        for (unsigned i = 0; i < std::min<size_t>(count, std::size(processes)); ++i) {
            if (processes[i].used != ~0ULL)
                usage.used_by_pid.emplace_back(processes[i].pid, processes[i].used);
        }
        return usage;
    }

    void* library_ = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
};

}  // namespace

struct GpuSampler::Shared {
    std::mutex mutex;
    std::vector<GpuUsage> latest;
    std::atomic<bool> is_wanted{true};
};

GpuSampler::GpuSampler(Time interval) : shared_(std::make_shared<Shared>()) {
    // Loaded here, so that no fork for a snapshot can come in the middle of it.
    const Nvml nvml;
    try {
        std::thread([shared = shared_, nvml, interval] {
            for (const bool works = nvml.start(); works && shared->is_wanted;
                 std::this_thread::sleep_for(interval)) {
                std::vector<GpuUsage> cards = nvml.sample();
                const std::lock_guard lock(shared->mutex);
                shared->latest = std::move(cards);
            }
        }).detach();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the job has used up the threads
    }
}

GpuSampler::~GpuSampler() { shared_->is_wanted = false; }

std::vector<GpuUsage> GpuSampler::latest() const {
    const std::lock_guard lock(shared_->mutex);
    return shared_->latest;
}

}  // namespace gputrace::monitor
