#include <iostream>

#include "analyzer/cli/command_line.h"
#include "analyzer/output/text.h"

int main(int argc, char** argv) {
    using gputrace::output::Text;
    try {
        std::ios::sync_with_stdio(false);
        const int status = gputrace::cli::dispatch(argc, argv);
        if (std::cout.flush()) return status;
        Text(std::cerr).line("gputrace: cannot write the output");
    } catch (const std::exception& error) {
        Text(std::cerr).line("gputrace: {}", error.what());
    }
    return gputrace::cli::kUnusable;
}
