#include "analyzer/cli/command_line.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "analyzer/cli/probe.h"
#include "analyzer/cli/usage.h"
#include "analyzer/read/input_error.h"

#define GPUTRACE_QUOTE(text) #text
#define GPUTRACE_TEXT_OF(macro) GPUTRACE_QUOTE(macro)

namespace gputrace::cli {
namespace {

struct Example {
    std::string command;
    std::string meaning;
};

// A line each: the command, two or more spaces, and what it does.
std::string examples(const std::vector<Example>& rows) {
    size_t width = 0;
    for (const Example& row : rows) width = std::max(width, row.command.size());
    std::string text = "Examples:";
    for (const Example& row : rows)
        text += "\n  " + row.command + std::string(width + 2 - row.command.size(), ' ') + row.meaning;
    return text;
}

void add_colour_option(CLI::App& command, Arguments& arguments) {
    const auto choose = [&arguments](const std::string& when) {
        using output::Colouring;
        arguments.colouring = when == "always"  ? Colouring::always
                              : when == "never" ? Colouring::never
                                                : Colouring::automatic;
    };
    command
        .add_option_function<std::string>("--color", choose,
                                          "Use colour (default: on a terminal, unless NO_COLOR is set)")
        ->type_name("WHEN")
        ->check(CLI::IsMember({"auto", "always", "never"}));
}

void add_style_options(CLI::App& command, Arguments& arguments) {
    command.add_flag("--json", arguments.request.style.json, "Print JSON");
    command.add_flag("--full", arguments.request.style.full, "Print whole stacks, and leave nothing out");
    add_colour_option(command, arguments);
}

CLI::App& add_trace_command(CLI::App& app, const char* name, const char* description, Arguments& arguments) {
    CLI::App& command = *app.add_subcommand(name, description);
    command.add_option("trace", arguments.request.traces,
                       "Trace or run folders (default: GPUTRACE_DIR, or the newest trace here)");
    command.add_option("--run", arguments.request.run, "Which run of the trace (default: the newest)")
        ->type_name("ID");
    return command;
}

CLI::App& add_reading_command(CLI::App& app, const char* name, const char* description,
                              Arguments& arguments) {
    CLI::App& command = add_trace_command(app, name, description, arguments);
    add_style_options(command, arguments);
    return command;
}

void add_event_filters(CLI::App& command, EventFilter& filter) {
    // One value for each use of an option, so that the trace can follow it.
    const auto add_list = [&](const char* name, auto& values, const char* description) {
        return command.add_option(name, values, description)->delimiter(',')->allow_extra_args(false);
    };
    add_list("--pid", filter.pids, "Only these processes")->type_name("PID,...");
    add_list("--tid", filter.tids, "Only these threads")->type_name("TID,...");
    add_list("--call", filter.calls, "Only these calls, such as 'sem_*'")->type_name("PATTERN,...");
    add_list("--object", filter.objects, "Only calls on these locks or allocations")
        ->type_name("ADDRESS,...");
    command.add_option("--since", filter.since, "Only from this long after the run began")
        ->type_name("SECONDS");
    command.add_option("--until", filter.until, "Only up to this long after the run began")
        ->type_name("SECONDS");
    command.add_option("--last", filter.last, "Only the last of those that pass")
        ->type_name("COUNT")
        ->check(CLI::Range(0, INT_MAX).description(""));
}

void define_run(CLI::App& app, Job& job) {
    CLI::App& command = *app.add_subcommand("run", "Record a command, and give the verdict if it fails");
    command.add_option("-o,--dir", job.folder, "The trace folder (default: GPUTRACE_DIR, or a new one here)")
        ->type_name("FOLDER");
    command
        .add_option("--under", job.profiler, "Run it under nsys or nvprof too; options may follow the name")
        ->type_name("PROFILER");
    command.add_option("command", job.command, "The command and its arguments")->required();
    command.footer(examples({{"gputrace run -- python train.py", "record a job"},
                             {"gputrace run -o traces -- torchrun train.py", "into this folder"},
                             {"gputrace run --under nsys -- ./solver", "beside a profiler"}}));
}

void define_report(CLI::App& app, Arguments& arguments) {
    CLI::App& command =
        add_reading_command(app, "report", "Say what went wrong; exits 1 if anything did", arguments);
    Request& request = arguments.request;
    command
        .add_option_function<std::string>(
            "--html", [&request](const std::string& file) { request.html = file; },
            "Also write a self-contained page with pictures")
        ->type_name("FILE");
    command
        .add_option("--suppressions", request.suppression_files,
                    "Leave out the known findings listed there (and in GPUTRACE_SUPPRESSIONS)")
        ->type_name("FILE")
        ->allow_extra_args(false);
    command
        .add_flag("--suggest-suppressions", request.suggests_suppressions,
                  "Print a line of such a file for each error and warning")
        ->excludes("--json");
    command.footer(
        examples({{"gputrace report", "the verdict on the newest trace here"},
                  {"gputrace report traces --html report.html", "and a page to look at"},
                  {"gputrace report --suppressions known.txt", "fail a CI job on new findings only"}}));
}

void define_export(CLI::App& app, Arguments& arguments) {
    CLI::App& command = add_trace_command(app, "export", "Write a run for Perfetto or SQLite", arguments);
    command.add_option("--format", arguments.choice, "Which of the two")
        ->required()
        ->check(CLI::IsMember({"perfetto", "sqlite"}));
    command.add_option("-o,--output", arguments.file, "The file to write")->required()->type_name("FILE");
    command.footer(examples({{"gputrace export --format perfetto -o job.pftrace", "for ui.perfetto.dev"},
                             {"gputrace export --format sqlite -o job.db", "for SQL, or pandas"}}));
}

void define_views(CLI::App& app, Arguments& arguments) {
    CLI::App& locks = add_reading_command(
        app, "locks", "Show the lock-order graph and the most contended locks", arguments);
    locks.add_flag("--dot", arguments.request.style.dot, "Print the graph for Graphviz")->excludes("--json");
    locks.footer(examples({{"gputrace locks", "orders, contention and who still waits"},
                           {"gputrace locks --dot | dot -Tsvg >locks.svg", "draw the whole graph"}}));

    add_reading_command(app, "leaks", "Draw what each call site held over time", arguments)
        .footer(examples({{"gputrace leaks", "the growing and the largest sites"},
                          {"gputrace leaks --json", "every site, with its timeline"}}));

    CLI::App& events =
        add_reading_command(app, "events", "List the recorded calls, merged by time", arguments);
    add_event_filters(events, arguments.filter);
    events.footer(examples({{"gputrace events --last 20", "what the job did last"},
                            {"gputrace events --pid 812 --call 'cuMem*'", "one process's allocations"}}));

    add_reading_command(app, "stats", "Count calls, errors and time by function", arguments)
        .footer(examples({{"gputrace stats", "totals for the whole run"},
                          {"gputrace stats report.sqlite", "the same for a file of nsys or nvprof"}}));
}

// One word with a comma, so that the traces can follow it.
template <class Value, class Target>
CLI::Option* add_pair(CLI::App& command, const char* name, Target& a, Target& b, const char* description) {
    const auto choose = [name, &a, &b](const std::vector<Value>& pair) {
        if (pair.size() != 2)
            throw CLI::ValidationError(name, "expected two values with a comma between them");
        a = pair[0];
        b = pair[1];
    };
    return command.add_option_function<std::vector<Value>>(name, choose, description)
        ->delimiter(',')
        ->allow_extra_args(false);
}

void define_diff(CLI::App& app, Arguments& arguments) {
    CLI::App& command = *app.add_subcommand("diff", "Say what differs between two runs");
    command.add_option("a", arguments.request.traces, "A trace, run folder or profiler's file")
        ->required()
        ->expected(1)
        ->allow_extra_args(false);
    command
        .add_option("b", arguments.after.traces, "Another (default: the same, for one of the options below)")
        ->expected(1)
        ->allow_extra_args(false);
    add_pair<std::string>(command, "--runs", arguments.request.run, arguments.after.run,
                          "Which run of each (default: the newest)")
        ->type_name("ID,ID");
    add_pair<int>(command, "--ranks", arguments.request.rank, arguments.after.rank, "Only this rank of each")
        ->type_name("RANK,RANK");
    add_pair<int>(command, "--pids", arguments.request.pid, arguments.after.pid,
                  "Only this process of each, and its descendants")
        ->type_name("PID,PID")
        ->excludes("--ranks");
    add_style_options(command, arguments);
    command.footer(examples({{"gputrace diff good bad", "compare a run that worked with one that did not"},
                             {"gputrace diff traces --ranks 0,3", "two ranks of one run"},
                             {"gputrace diff traces report.sqlite", "check the counts against nsys's"}}));
}

void define_pack(CLI::App& app, Arguments& arguments) {
    CLI::App& command =
        add_reading_command(app, "pack", "Turn a trace into one file that can be read anywhere", arguments);
    command.add_option("-o,--output", arguments.file, "The file to write")->type_name("FILE");
    command.footer(examples({{"gputrace pack", "pack the newest trace here"}}));
}

void define_installation_commands(CLI::App& app, Arguments& arguments) {
    CLI::App& doctor =
        *app.add_subcommand("doctor", "Try what works on this machine, and say what to do about the rest");
    doctor.add_flag("--json", arguments.request.style.json, "Print JSON");
    add_colour_option(doctor, arguments);
    doctor.footer(examples({{"gputrace doctor", "check this machine before a long job"}}));

    app.add_subcommand("shim-path", "Print the library to put in LD_PRELOAD")
        ->footer(examples({{"LD_PRELOAD=$(gputrace shim-path) python train.py", "record with no wrapper"}}));

    CLI::App& completion = *app.add_subcommand("completion", "Print the completion script for a shell");
    completion.add_option("shell", arguments.choice, "Which shell")
        ->required()
        ->check(CLI::IsMember({"bash", "zsh", "fish"}));
    completion.footer(examples({{"source <(gputrace completion bash)", "complete commands and options"}}));

    app.add_subcommand("manual")->group("");
    // Run by `doctor`.
    app.add_subcommand("probe")
        ->group("")
        ->add_option("what", arguments.choice)
        ->required()
        ->check(CLI::IsMember({"locks", "cuda", "nvml"}));
}

// In `gputrace run [OPTIONS] [--] COMMAND...`; otherwise argc.
int first_word_of_job(int argc, char** argv) {
    if (argc < 2 || std::string_view(argv[1]) != "run") return argc;
    for (int i = 2; i < argc; ++i) {
        const std::string_view word = argv[i];
        if (word == "--") return i + 1;
        if (!word.starts_with('-')) return i;
        if (word == "-o" || word == "--dir" || word == "--under") ++i;
    }
    return argc;
}

}  // namespace

void define_commands(CLI::App& app, Arguments& arguments) {
    app.name("gputrace");
    app.description("A flight recorder for GPU jobs: says why a job hung or leaked, even after kill -9.");
    app.set_version_flag("--version", "gputrace " GPUTRACE_TEXT_OF(GPUTRACE_VERSION));
    app.require_subcommand(0, 1);
    define_run(app, arguments.job);
    define_report(app, arguments);
    define_views(app, arguments);
    define_diff(app, arguments);
    define_export(app, arguments);
    define_pack(app, arguments);
    define_installation_commands(app, arguments);
    // Started by the shim.
    app.add_subcommand("monitor")->group("")->add_option("folder", arguments.file)->required();
    // Last, or the commands would inherit it.
    app.footer(examples({{"gputrace run -- python train.py", "record a job"},
                         {"LD_PRELOAD=libgputrace.so python train.py", "the same, with no wrapper"},
                         {"gputrace report", "the verdict on the newest trace here"}}));
}

int dispatch(int argc, char** argv) {
    Arguments arguments;
    CLI::App app;
    define_commands(app, arguments);

    // CLI11 would take the job's arguments for its own, and split those that look like lists.
    const int job_start = first_word_of_job(argc, argv);
    try {
        app.parse(std::min(argc, job_start + 1), argv);
    } catch (const CLI::Success& done) {
        return app.exit(done);
    } catch (const CLI::ParseError& error) {
        const auto chosen = app.get_subcommands();
        const std::string name = chosen.empty() ? "" : chosen[0]->get_name() + " ";
        throw InputError(error.what() + ("; see gputrace " + name + "--help"));
    }
    output::attach(std::cout, STDOUT_FILENO, arguments.colouring);
    output::attach(std::cerr, STDERR_FILENO, arguments.colouring);

    Request& request = arguments.request;
    arguments.job.command.assign(argv + job_start, argv + argc);
    request.looks_at_live_job = app.got_subcommand("report");
    if (app.got_subcommand("run")) return run(arguments.job);
    if (app.got_subcommand("diff")) return diff(std::cout, request, arguments.after);
    if (app.got_subcommand("export")) return export_run(request, arguments.choice, arguments.file);
    if (app.got_subcommand("completion")) return completion(std::cout, usage_of(app), arguments.choice);
    if (app.got_subcommand("manual")) return manual(std::cout, usage_of(app));
    if (app.got_subcommand("probe")) return probe(std::cout, arguments.choice);
    if (app.got_subcommand("pack")) return pack(request, arguments.file);
    if (app.got_subcommand("doctor")) return doctor(std::cout, request.style);
    if (app.got_subcommand("shim-path")) return shim_path(std::cout);
    if (app.got_subcommand("monitor")) return monitor(arguments.file);
    if (app.got_subcommand("report")) return report(std::cout, request);
    if (app.got_subcommand("locks")) return locks(std::cout, request);
    if (app.got_subcommand("leaks")) return leaks(std::cout, request);
    if (app.got_subcommand("events")) return events(std::cout, request, arguments.filter);
    if (app.got_subcommand("stats")) return stats(std::cout, request);
    std::cerr << app.help();
    return kUnusable;
}

}  // namespace gputrace::cli
