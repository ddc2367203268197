// What CUDA's error numbers mean. The runtime's are the driver's, and it has some of its own.
#pragma once

#include <string>
#include <string_view>

namespace gputrace::cuda_errors {

constexpr int kInvalidArgument = 1;
constexpr int kNoMemory = 2;
constexpr int kInvalidDevice = 101;

// "an illegal memory address (CUDA error 700)"
std::string describe(int code);

// Empty if the error says no more than its place does.
std::string_view advice(int code);

// No device, or no usable driver.
bool means_no_gpu(int code);

bool is_about_capture(int code);

}  // namespace gputrace::cuda_errors
