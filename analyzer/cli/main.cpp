#include <CLI/CLI.hpp>
#include <iostream>

#include "analyzer/cli/commands.h"
#include "analyzer/output/text.h"

#define GPUTRACE_QUOTE(text) #text
#define GPUTRACE_TEXT_OF(macro) GPUTRACE_QUOTE(macro)

namespace gputrace::cli {
namespace {

CLI::App* add_reading_command(CLI::App& app, const char* name, const char* description, Request& request) {
    CLI::App* command = app.add_subcommand(name, description);
    command->add_option("trace", request.traces,
                        "Trace or run folders (default: GPUTRACE_DIR, or the newest trace here)");
    command->add_option("--run", request.run, "Which run of the trace (default: the newest)")
        ->type_name("ID");
    command->add_flag("--json", request.style.json, "Print JSON");
    command->add_flag("--full", request.style.full, "Print whole stacks, and leave nothing out");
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

int dispatch(int argc, char** argv) {
    CLI::App app("A flight recorder for GPU jobs: says why a job hung or leaked, even after kill -9.",
                 "gputrace");
    app.set_version_flag("--version", "gputrace " GPUTRACE_TEXT_OF(GPUTRACE_VERSION));
    app.require_subcommand(0, 1);
    app.footer(
        "Examples:\n"
        "  gputrace run -- python train.py            record a job\n"
        "  LD_PRELOAD=libgputrace.so python train.py  the same, with no wrapper\n"
        "  gputrace report                            the verdict on the newest trace here");

    Job job;
    CLI::App* run_command = app.add_subcommand("run", "Record a command, and give the verdict if it fails");
    run_command
        ->add_option("-o,--dir", job.folder, "The trace folder (default: GPUTRACE_DIR, or a new one here)")
        ->type_name("FOLDER");
    run_command->add_option("--under", job.profiler, "Run it under this profiler too")
        ->check(CLI::IsMember({"nsys", "nvprof"}));
    run_command->add_option("command", job.command, "The command and its arguments")->required();

    Request request;
    EventFilter filter;
    add_reading_command(app, "report", "Say what went wrong; exits 1 if anything did", request);
    CLI::App* locks_command =
        add_reading_command(app, "locks", "Show the lock-order graph and the most contended locks", request);
    locks_command->add_flag("--dot", request.style.dot, "Print the graph for Graphviz")->excludes("--json");
    add_reading_command(app, "leaks", "Draw what each call site held over time", request);
    add_event_filters(*add_reading_command(app, "events", "List the recorded calls, merged by time", request),
                      filter);
    add_reading_command(app, "stats", "Count calls, errors and time by function", request);

    Request after;
    CLI::App* diff_command = app.add_subcommand("diff", "Say what differs between two runs");
    diff_command->add_option("a", request.traces, "A trace, run folder or profiler's file")
        ->required()
        ->expected(1)
        ->allow_extra_args(false);
    diff_command->add_option("b", after.traces, "Another")->required()->expected(1)->allow_extra_args(false);
    diff_command->add_flag("--json", request.style.json, "Print JSON");
    diff_command->add_flag("--full", request.style.full, "Print whole stacks, and leave nothing out");

    std::string file;
    add_reading_command(app, "pack", "Turn a trace into one file that can be read anywhere", request)
        ->add_option("-o,--output", file, "The file to write")
        ->type_name("FILE");
    app.add_subcommand("doctor", "Try what works on this machine, and say what to do about the rest")
        ->add_flag("--json", request.style.json, "Print JSON");
    app.add_subcommand("shim-path", "Print the library to put in LD_PRELOAD");
    // Started by the shim.
    app.add_subcommand("monitor")->group("")->add_option("folder", file)->required();

    // CLI11 would take the job's arguments for its own, and split those that look like lists.
    const int job_start = first_word_of_job(argc, argv);
    try {
        app.parse(std::min(argc, job_start + 1), argv);
    } catch (const CLI::Success& done) {
        return app.exit(done);
    }
    job.command.assign(argv + job_start, argv + argc);
    request.looks_at_live_job = app.got_subcommand("report");
    if (app.got_subcommand("run")) return run(job);
    if (app.got_subcommand("diff")) return diff(std::cout, request, after);
    if (app.got_subcommand("pack")) return pack(request, file);
    if (app.got_subcommand("doctor")) return doctor(std::cout, request.style);
    if (app.got_subcommand("shim-path")) return shim_path(std::cout);
    if (app.got_subcommand("monitor")) return monitor(file);
    if (app.got_subcommand("report")) return report(std::cout, request);
    if (app.got_subcommand("locks")) return locks(std::cout, request);
    if (app.got_subcommand("leaks")) return leaks(std::cout, request);
    if (app.got_subcommand("events")) return events(std::cout, request, filter);
    if (app.got_subcommand("stats")) return stats(std::cout, request);
    std::cerr << app.help();
    return kUnusable;
}

}  // namespace
}  // namespace gputrace::cli

int main(int argc, char** argv) {
    using gputrace::output::Text;
    try {
        std::ios::sync_with_stdio(false);
        const int status = gputrace::cli::dispatch(argc, argv);
        if (std::cout.flush()) return status;
        Text(std::cerr).line("gputrace: cannot write the output");
    } catch (const CLI::ParseError& error) {
        Text(std::cerr).line("gputrace: {}; see gputrace --help", error.what());
    } catch (const std::exception& error) {
        Text(std::cerr).line("gputrace: {}", error.what());
    }
    return gputrace::cli::kUnusable;
}
