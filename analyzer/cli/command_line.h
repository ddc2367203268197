// Every command and option, defined once: for parsing, and for whatever describes them.
#pragma once

#include <string>

#include "analyzer/cli/commands.h"
#include "analyzer/output/terminal.h"

namespace CLI {
class App;
}

namespace gputrace::cli {

// Where parsing leaves what it finds.
struct Arguments {
    Job job;
    Request request;
    Request after;  // the second run of `diff`
    EventFilter filter;
    std::string file;
    std::string choice;  // a format, shell or probe
    output::Colouring colouring = output::Colouring::automatic;
};

// `arguments` must outlive `app`.
void define_commands(CLI::App& app, Arguments& arguments);

// Parses and runs the command. Returns the exit status, or throws.
int dispatch(int argc, char** argv);

}  // namespace gputrace::cli
