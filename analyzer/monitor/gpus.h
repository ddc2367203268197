// Each card's utilization and memory, through NVML where that is installed.
#pragma once

#include <memory>
#include <vector>

#include "analyzer/model/sightings.h"

namespace gputrace::monitor {

// On a thread of its own, which is never joined: NVML does not return while the driver is stuck.
class GpuSampler {
public:
    explicit GpuSampler(Time interval);
    ~GpuSampler();

    std::vector<GpuUsage> latest() const;

private:
    struct Shared;
    std::shared_ptr<Shared> shared_;
};

}  // namespace gputrace::monitor
