// The processes that a job's script puts around its programs.
#pragma once

#include "analyzer/model/run.h"

namespace gputrace {

// Without its folder.
std::string program_of(const Process& process);

bool is_shell(const Process& process);

// Sets up an environment, runs a command, and waits for it in an event loop, as `uv run` does.
bool is_runner(const Process& process);

// One of those, or another program that only waits for its command, as `timeout` does.
bool is_wrapper(const Process& process);

// Only wrappers are above it.
bool is_run_by_script(const Run& run, ProcessId id);

// A wrapper, or a tool with which a script paces itself or watches the machine.
bool is_part_of_script(const Run& run, ProcessId id);

// Neither a worker nor a part of its script.
bool is_program(const Run& run, ProcessId id);

// One shell started both, and the second before the first had ended.
bool ran_side_by_side(const Run& run, const Process& first, const Process& second);

// The one that a short script started in the background, as with `nohup python train.py &`.
std::optional<ProcessId> program_left_running(const Run& run);

}  // namespace gputrace
