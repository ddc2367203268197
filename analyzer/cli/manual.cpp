// The man page, in roff.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analyzer/cli/commands.h"
#include "analyzer/cli/usage.h"

namespace gputrace::cli {
namespace {

constexpr char kOpening[] = R"(.TH GPUTRACE 1 "" gputrace "User Commands"
.SH NAME
gputrace \- say why a GPU job hung, crashed or ran out of something
.SH SYNOPSIS
.B gputrace
.I COMMAND
.RI [ OPTIONS ]
.SH DESCRIPTION
A preloaded library records a job's CUDA, NCCL, lock, thread and process calls, with native and Python
stacks, into a trace folder.
Nothing is flushed, so the trace is complete even after SIGKILL.
These commands start such a job, and read its trace while it runs or afterwards.
)";

constexpr char kClosing[] = R"(.SH ENVIRONMENT
.TP
.B GPUTRACE_DIR
The trace folder.
The default is a new one in the working directory.
.TP
.B GPUTRACE_STALL
Seconds without progress before every thread is examined.
The default is 60.
.TP
.B GPUTRACE_HEAP
1 samples host allocations finely, to warn of a line that leaks them, and 0 not at all.
The default is coarse samples, which name the line that has filled the memory.
.TP
.B GPUTRACE_SKIP
Parts of the recorder to leave out, separated by commas, such as cuda, python, signals or monitor.
.PP
The manual's commands.md lists the others.
.SH EXIT STATUS
.TP
.B 0
Done.
.TP
.B 1
.B report
or
.B doctor
found an error or a warning, or
.B diff
a significant difference.
.TP
.B 2
The input cannot be read, or the command was misused.
.PP
.B run
ends as its command did.
.SH SEE ALSO
The manual, which is installed in share/doc/gputrace and begins at README.md.
)";

// The zero-width character keeps a leading dot or quote from being taken for a request.
std::string roff(std::string_view text) {
    std::string escaped = "\\&";
    for (const char c : text) {
        switch (c) {
            case '\\': escaped += "\\e"; break;
            case '-': escaped += "\\-"; break;
            case '\'': escaped += "\\(aq"; break;
            default: escaped += c;
        }
    }
    return escaped;
}

std::string value_of(const Usage::Option& option) {
    if (!option.choices.empty()) return fmt::to_string(fmt::join(option.choices, "|"));
    return option.value + (option.is_positional() && option.repeats ? "..." : "");
}

void write_examples(std::ostream& stream, const Usage& command) {
    for (const Usage::Example& example : command.examples)
        stream << fmt::format(".TP\n$ {}\n{}\n", roff(example.command), roff(example.meaning));
}

void write_command(std::ostream& stream, const Usage& command) {
    std::string synopsis = "gputrace " + command.name;
    for (const Usage::Option& option : command.options) {
        if (option.is_positional())
            synopsis += option.is_required ? " " + value_of(option) : " [" + value_of(option) + "]";
    }
    stream << fmt::format(".SS {}\n{}.\n", roff(synopsis), roff(command.description));
    for (const Usage::Option& option : command.options) {
        if (!option.is_positional() && option.flags.back() == "--help") continue;
        const bool has_both = !option.is_positional() && !option.value.empty();
        stream << fmt::format(".TP\n\\fB{}\\fR{}\\fI{}\\fR\n{}\n",
                              roff(fmt::to_string(fmt::join(option.flags, ", "))), has_both ? " " : "",
                              roff(value_of(option)), roff(option.description));
    }
    write_examples(stream, command);
}

}  // namespace

int manual(std::ostream& stream, const Usage& program) {
    stream << kOpening;
    write_examples(stream, program);
    stream << ".SH COMMANDS\n";
    for (const Usage& command : program.commands) write_command(stream, command);
    stream << kClosing;
    return kHealthy;
}

}  // namespace gputrace::cli
