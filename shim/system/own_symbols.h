#pragma once

#include <string_view>

namespace gputrace::shim {

// From now on the loader passes over the shim's definitions of the names that match.
void withdraw_own_symbols(bool (*matches)(std::string_view name));

}  // namespace gputrace::shim
