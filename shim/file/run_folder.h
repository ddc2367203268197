// Chooses the run's folder, and passes it on to children in GPUTRACE_DIR and GPUTRACE_RUN.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace gputrace::shim {

enum class RunRole { root, descendant, untraced };

// Creates the folder, or joins the inherited one. If neither works, the root says so.
RunRole enter_run(char* const* environment);

// Where the live files were when the program began. Absolute, so that it can change its directory.
std::string_view run_folder();

// A hash of the path that the environment names.
uint64_t run_folder_id();

// Whether that is on local storage, from which only the monitor brings them to the trace folder.
bool is_mirrored();

// Says that the trace will be incomplete, unless another process of the run has done so, or the job may
// be reading this stderr.
void report_incomplete_run(int error, std::string_view consequence);

// How many pointers pass_run_on() needs, or 0 if `environment` needs no change: it names a run already,
// or it does not preload the shim.
size_t room_to_pass_run_on(char* const* environment);
char** pass_run_on(char* const* environment, char** room);

// `environment`, or a copy on the caller's stack: the child of a vfork has nowhere else to put one.
#define GPUTRACE_WITH_RUN(environment)                                                        \
    __extension__({                                                                           \
        const size_t room = ::gputrace::shim::room_to_pass_run_on(environment);               \
        void* copy = room == 0 ? nullptr : __builtin_alloca(room * sizeof(char*));            \
        room == 0 ? (environment) : ::gputrace::shim::pass_run_on(environment, (char**)copy); \
    })

// Adds the variables to `environ`, for children that libc starts itself (system, popen).
void export_run();

}  // namespace gputrace::shim
