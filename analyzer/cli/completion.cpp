// Completion scripts for bash, zsh and fish.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analyzer/cli/commands.h"
#include "analyzer/cli/usage.h"

namespace gputrace::cli {
namespace {

std::string escaped(std::string_view text, std::string_view special) {
    std::string result;
    for (const char c : text) {
        if (special.find(c) != std::string_view::npos) result += '\\';
        result += c;
    }
    return result;
}

// The same in all three shells.
std::string in_quotes(std::string_view text) {
    std::string result = "'";
    for (const char c : text) result += c == '\'' ? std::string("'\\''") : std::string(1, c);
    return result + "'";
}

std::string words(const std::vector<std::string>& list) { return fmt::to_string(fmt::join(list, " ")); }

std::vector<std::string> flags_of(const Usage& command) {
    std::vector<std::string> flags;
    for (const Usage::Option& option : command.options)
        flags.insert(flags.end(), option.flags.begin(), option.flags.end());
    return flags;
}

std::string bash_offer(const Usage::Option& option) {
    if (option.is_command()) return "_gputrace_offer -c";
    if (option.is_path()) return "compopt -o default 2>/dev/null";
    return "_gputrace_offer -W " + in_quotes(words(option.choices));
}

void write_bash_command(std::ostream& stream, const Usage& command) {
    stream << fmt::format("    {})\n        case $3:$2 in\n", command.name);
    for (const Usage::Option& option : command.options) {
        if (!option.is_positional() && !option.value.empty())
            stream << fmt::format("        {}:*) {} ;;\n", fmt::join(option.flags, ":*|"),
                                  bash_offer(option));
    }
    stream << fmt::format("        *:-*) _gputrace_offer -W {} ;;\n", in_quotes(words(flags_of(command))));
    const auto argument = std::ranges::find_if(command.options, &Usage::Option::is_positional);
    if (argument != command.options.end()) stream << fmt::format("        *) {} ;;\n", bash_offer(*argument));
    stream << "        esac ;;\n";
}

// Once the job has been named, the words are its own.
void write_bash_job(std::ostream& stream, const Usage& command) {
    std::vector<std::string> with_value;
    for (const Usage::Option& option : command.options) {
        if (!option.value.empty())
            with_value.insert(with_value.end(), option.flags.begin(), option.flags.end());
    }
    stream << fmt::format(R"(    if [[ ${{COMP_WORDS[1]}} == {} ]]; then
        for ((i = 2; i < COMP_CWORD; i++)); do
            case ${{COMP_WORDS[i]}} in
            {}) ((i++)) ;;
            -*) ;;
            *) compopt -o default 2>/dev/null; return ;;
            esac
        done
    fi
)",
                          command.name, fmt::join(with_value, "|"));
}

void write_bash(std::ostream& stream, const Usage& program) {
    std::vector<std::string> first = flags_of(program);
    for (const Usage& command : program.commands) first.push_back(command.name);
    stream << fmt::format(R"(_gputrace_offer() {{ mapfile -t COMPREPLY < <(compgen "$@" -- "$word"); }}

_gputrace() {{
    local word=$2 i
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        _gputrace_offer -W {}
        return
    fi
)",
                          in_quotes(words(first)));
    for (const Usage& command : program.commands) {
        if (std::ranges::any_of(command.options, &Usage::Option::is_command)) write_bash_job(stream, command);
    }
    stream << "    case ${COMP_WORDS[1]} in\n";
    for (const Usage& command : program.commands) write_bash_command(stream, command);
    stream << "    esac\n}\n\ncomplete -F _gputrace gputrace\n";
}

std::string zsh_value(const Usage::Option& option) {
    if (option.value.empty()) return "";
    if (option.is_command()) return "::command:_normal";
    return fmt::format(":{}:{}", option.value,
                       option.is_path() ? "_files" : "(" + words(option.choices) + ")");
}

void write_zsh_arguments(std::ostream& stream, const Usage& command) {
    stream << "_arguments -S";
    for (const Usage::Option& option : command.options) {
        std::vector<std::string> forms;
        if (option.is_positional()) forms.emplace_back(option.repeats ? "*" : "");
        for (const std::string& flag : option.flags)
            forms.push_back(fmt::format("{}[{}]", flag, escaped(option.description, "[]:\\")));
        for (const std::string& form : forms)
            stream << " \\\n        " << in_quotes(form + zsh_value(option));
    }
}

void write_zsh(std::ostream& stream, const Usage& program) {
    stream << "#compdef gputrace\n\n_gputrace() {\n    local -a commands=(\n";
    for (const Usage& command : program.commands)
        stream << "        " << in_quotes(command.name + ":" + command.description) << '\n';
    stream << R"(    )
    if ((CURRENT == 2)); then
        _describe command commands
        return
    fi
    shift words
    ((CURRENT--))
    case $words[1] in
)";
    for (const Usage& command : program.commands) {
        stream << "    " << command.name << ") ";
        write_zsh_arguments(stream, command);
        stream << " ;;\n";
    }
    stream << R"(    esac
}

# This file works both from a folder in fpath and when it is sourced.
if [[ $funcstack[1] == _gputrace ]]; then _gputrace "$@"; else compdef _gputrace gputrace; fi
)";
}

void write_fish_option(std::ostream& stream, const std::string& condition, const Usage::Option& option) {
    stream << "complete -c gputrace -n " << in_quotes(condition);
    for (const std::string& flag : option.flags)
        stream << (flag.starts_with("--") ? " -l " + flag.substr(2) : " -s " + flag.substr(1));
    if (!option.is_positional() && !option.value.empty()) stream << " -r";
    if (option.is_command()) {
        stream << " -a '(__fish_complete_subcommand --fcs-skip=2)'\n";
        return;
    }
    stream << (option.is_path() ? " -F" : " -f");
    if (!option.choices.empty()) stream << " -a " << in_quotes(words(option.choices));
    stream << " -d " << in_quotes(option.description) << '\n';
}

void write_fish(std::ostream& stream, const Usage& program) {
    stream << "complete -c gputrace -f\n";
    for (const Usage::Option& option : program.options)
        write_fish_option(stream, "__fish_use_subcommand", option);
    for (const Usage& command : program.commands) {
        stream << fmt::format("complete -c gputrace -n __fish_use_subcommand -a {} -d {}\n", command.name,
                              in_quotes(command.description));
        for (const Usage::Option& option : command.options)
            write_fish_option(stream, "__fish_seen_subcommand_from " + command.name, option);
    }
}

}  // namespace

int completion(std::ostream& stream, const Usage& program, const std::string& shell) {
    (shell == "zsh" ? write_zsh : shell == "fish" ? write_fish : write_bash)(stream, program);
    return kHealthy;
}

}  // namespace gputrace::cli
