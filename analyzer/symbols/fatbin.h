// Which GPU architectures a library has code for.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace gputrace::symbols {

// Architectures are numbers: 75 for sm_75.
struct DeviceCode {
    std::set<int> machine_code;
    std::set<int> ptx;
    size_t ptx_images = 0;

    bool is_empty() const { return machine_code.empty() && ptx.empty(); }
};

// From a .nv_fatbin section, of which only the headers are read. Stops at whatever does not fit.
DeviceCode read_fatbins(std::string_view section);

// Empty if the file has none.
DeviceCode device_code_of(const std::string& path);

}  // namespace gputrace::symbols
