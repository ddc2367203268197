// One reader for each kind of file. They throw InputError.
#pragma once

#include "analyzer/profiles/database.h"
#include "analyzer/profiles/profile.h"

namespace gputrace::profiles {

// Nothing if the database is of another kind.
std::optional<Profile> read_nsys_export(const Database& database, Depth depth);
std::optional<Profile> read_nvprof_file(const Database& database, Depth depth);

// Has nsys export it to a temporary folder.
Profile read_nsys_report(const std::filesystem::path& report, Depth depth);

}  // namespace gputrace::profiles
