#include "tests/simulated/driver/backlog.h"

#include <algorithm>

#include "tests/simulated/driver/callbacks.h"
#include "tests/simulated/futex.h"

namespace simulated {

void Backlog::add(const Backlog& other) {
    callback = std::max(callback, other.callback);
    for (const auto& [counter, value] : other.values) values[counter] = std::max(values[counter], value);
}

bool Backlog::is_done() const {
    return has_returned(callback) && std::ranges::all_of(values, [](const auto& wait) {
               return has_reached(*wait.first, wait.second);
           });
}

void Backlog::await() const {
    await_callback(callback);
    for (const auto& [counter, value] : values) await_count(*counter, value);
}

}  // namespace simulated
