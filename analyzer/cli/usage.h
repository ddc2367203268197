// The command line as plain data, from which the man page and the completion scripts are written.
#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace gputrace::cli {

struct Usage {
    struct Option {
        std::vector<std::string> flags;  // "-o", "--dir"; none for a positional argument
        std::string value;               // "FOLDER"; empty if it takes none
        std::vector<std::string> choices;
        std::string description;
        bool is_required = false;
        bool repeats = false;

        bool is_positional() const { return flags.empty(); }
        bool is_command() const { return is_positional() && value == "COMMAND"; }
        bool is_path() const {
            return choices.empty() && (is_positional() || value == "FILE" || value == "FOLDER");
        }
    };

    struct Example {
        std::string command;
        std::string meaning;
    };

    std::string name;
    std::string description;
    std::vector<Option> options;
    std::vector<Example> examples;
    std::vector<Usage> commands;  // without the hidden ones
};

Usage usage_of(const CLI::App& app);

// The commands of these names.
int manual(std::ostream& stream, const Usage& program);
int completion(std::ostream& stream, const Usage& program, const std::string& shell);

}  // namespace gputrace::cli
