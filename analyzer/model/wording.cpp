#include "analyzer/model/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <filesystem>
#include <map>
#include <system_error>

#include "analyzer/model/doings.h"
#include "analyzer/model/hidden_locks.h"

namespace gputrace::wording {
namespace {

// Three significant digits, and no trailing zeros.
std::string rounded(double value) {
    return value >= 999.5 ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value);
}

std::string file_and_line(const Frame& frame) {
    return fmt::format("{}:{}", std::filesystem::path(frame.file).filename().string(), frame.line);
}

// A forked child's locks were first taken in an ancestor.
const LockNote* note_about(const Run& run, LockId id) {
    while (!run.lock_notes.contains(id) && id.basis == LockId::Basis::lifetime && run[id.process].is_forked &&
           run[id.process].parent) {
        id.process = *run[id.process].parent;
    }
    return run.lock_notes.contains(id) ? &run.lock_notes.at(id) : nullptr;
}

const Frame* python_origin(const Run& run, const LockNote& note) {
    const Frame* origin = run[note.origin].call_site();
    return origin != nullptr && origin->is_python ? origin : nullptr;
}

// One line can make several locks, and then they are numbered.
std::string name_by_origin(const Run& run, const LockNote& note) {
    const Frame& origin = *python_origin(run, note);
    size_t number = 0;
    size_t count = 0;
    for (const auto& [id, other] : run.lock_notes) {
        const Frame* theirs =
            other.origin.process == note.origin.process ? python_origin(run, other) : nullptr;
        if (theirs == nullptr || theirs->line != origin.line || theirs->file != origin.file) continue;
        if (other.name.empty() != note.name.empty()) continue;
        ++count;
        if (other.order <= note.order) ++number;
    }
    return file_and_line(origin) + (count > 1 ? fmt::format(" (#{})", number) : "");
}

std::vector<const Frame*> own_frames(const Stack& stack) {
    std::vector<const Frame*> frames;
    for (const Frame& frame : stack.frames) {
        if (!frame.is_in_library()) frames.push_back(&frame);
    }
    return frames;
}

std::string place_of(const Frame& frame) {
    return frame.line == 0 ? frame.name() : fmt::format("{} ({})", frame.name(), file_and_line(frame));
}

// Before Python 3.12 a comprehension has a frame of its own. `frame` is one of the stack's.
Frame as_part_of_its_function(const Stack& stack, const Frame& frame) {
    const Frame* end = stack.frames.data() + stack.frames.size();
    const Frame* around = std::find_if(&frame, end, [](const Frame& outer) {
        return outer.is_python && !(outer.function.starts_with('<') && outer.function.ends_with("comp>"));
    });
    Frame named = frame;
    if (frame.is_python && around != end && around->file == frame.file) named.function = around->function;
    return named;
}

// One line of a decorator or a context manager serves all of its users, and so says little by itself.
const Frame* caller_of_wrapper(const Stack& stack) {
    const auto is_a_wrapper = [](const Frame* frame) {
        const std::string& name = frame->function;
        return frame->is_python && (name.ends_with("wrapper") || name == "wrapped" || name == "__enter__");
    };
    const std::vector<const Frame*> frames = own_frames(stack);
    const auto caller = std::ranges::find_if_not(frames, is_a_wrapper);
    return caller != frames.begin() && caller != frames.end() ? *caller : nullptr;
}

// An OSError's arguments are its number and what that means.
std::string_view without_error_number(std::string_view message) {
    int number = 0;
    const char* end = std::from_chars(message.data(), message.data() + message.size(), number).ptr;
    const std::string_view rest = message.substr(end - message.data());
    return number > 0 && rest.starts_with(", " + std::generic_category().message(number)) ? rest.substr(2)
                                                                                          : message;
}

// Its arguments are the codec, the text if that is no bytes, two positions and the reason.
std::string as_codec_error(const std::string& arguments) {
    const size_t reason = arguments.rfind(", ");
    const size_t end =
        reason == 0 || reason == arguments.npos ? arguments.npos : arguments.rfind(", ", reason - 1);
    const size_t start = end == 0 || end == arguments.npos ? arguments.npos : arguments.rfind(", ", end - 1);
    if (start == arguments.npos || arguments.find_first_not_of("0123456789, ", start) < reason)
        return arguments;
    return fmt::format("{}, at position {} as {}", arguments.substr(reason + 2),
                       arguments.substr(start + 2, end - start - 2),
                       arguments.substr(0, arguments.find(", ")));
}

// The first line, with the indented ones that a sentence has been wrapped onto.
std::string first_sentences(std::string_view message) {
    const auto is_letter = [](char c) { return std::islower(uint8_t(c)) != 0; };
    std::string text;
    for (size_t end = message.find('\n');; end = message.find('\n')) {
        text += message.substr(0, end);
        const size_t next = end == message.npos ? end : message.find_first_not_of(' ', end + 1);
        if (next == message.npos || next == end + 1 || text.empty() || !is_letter(text.back()) ||
            !is_letter(message[next]))
            return text;
        text += ' ';
        message.remove_prefix(next);
    }
}

// Up to Python 3.12, each of those is a semaphore.
bool is_of_a_built_in_object(const Run& run, const LockUse& lock) {
    const std::vector<Frame>& frames = run[lock.stack].frames;
    return lock.kind == LockKind::semaphore && !lock.id.is_shared() && !frames.empty() &&
           (frames[0].is_python || frames[0].module.find("/_queue.cpython") != std::string::npos);
}

}  // namespace

std::string duration(Time time) {
    constexpr std::pair<double, const char*> kUnits[] = {{86400e9, "days"}, {3600e9, "h"}, {60e9, "min"},
                                                         {1e9, "s"},        {1e6, "ms"},   {1e3, "us"}};
    const auto nanoseconds = double(time.count());
    for (const auto& [size, unit] : kUnits) {
        if (nanoseconds >= (size > 1e9 ? 2 * size : size))
            return fmt::format("{} {}", rounded(nanoseconds / size), unit);
    }
    return fmt::format("{} ns", std::max<int64_t>(time.count(), 0));
}

std::string bytes(uint64_t count) {
    auto value = double(count);
    for (const char* unit : {"B", "KiB", "MiB", "GiB"}) {
        if (value < 1024) return fmt::format("{} {}", rounded(value), unit);
        value /= 1024;
    }
    return fmt::format("{} TiB", rounded(value));
}

std::string counted(uint64_t count, const std::string& noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

std::string amount(Resource resource, uint64_t amount) {
    const std::string noun = terms_for(resource).noun;
    return is_measured_in_bytes(resource) ? bytes(amount) + " of " + noun : counted(amount, noun);
}

std::string device(const Run& run, const std::optional<Device>& device) {
    if (!device) return "an unknown device";
    const std::string& name = run[device->card].name;
    return fmt::format("device {}{}", device->ordinal, name.empty() ? "" : " (" + name + ")");
}

std::string listed(const std::vector<std::string>& items) {
    constexpr size_t kMost = 6;
    std::string text;
    for (size_t i = 0; i < items.size(); ++i) {
        if (i == kMost - 1 && items.size() > kMost)
            return fmt::format("{} and {} more", text, items.size() - i);
        text += (i == 0 ? "" : i + 1 == items.size() ? " and " : ", ") + items[i];
    }
    return text;
}

std::string capitalized(std::string text) {
    if (!text.empty() && text[0] >= 'a' && text[0] <= 'z') text[0] = char(text[0] - 'a' + 'A');
    return text;
}

std::string exception(const std::string& type, const Stack& stack, std::string_view message) {
    constexpr size_t kLongest = 511;
    const auto skip = [&](size_t length) { message.remove_prefix(std::min(length, message.size())); };
    skip(message.find_first_not_of(" \t\r\n"));
    if (message.starts_with("=====")) skip(message.find_first_not_of("=\n"));  // a rule above the text
    std::string text = first_sentences(without_error_number(message));
    // Its arguments are the status and the command.
    if (type == "CalledProcessError" && text.find_first_of("-0123456789") == 0)
        text.insert(0, "exit status ");
    if (type == "UnicodeDecodeError" || type == "UnicodeEncodeError") text = as_codec_error(text);
    size_t length = std::min(text.size(), kLongest);
    // Not in the middle of a character.
    while (length != 0 && length < text.size() && (text[length] & 0xc0) == 0x80) --length;
    text.resize(length);
    return fmt::format("{} in {}{}{}", type, place(stack), text.empty() ? "." : ": ", text);
}

std::string exception(const Run& run, const Exception& raised) {
    const auto& relayed = raised.relayed;
    if (const auto& cause = raised.cause; !relayed && cause && !cause->is_only_context) {
        std::string told = exception(raised.type, run[raised.stack], raised.message);
        end_sentence(told);
        return told + " Its cause was " + exception(cause->type, run[cause->stack], cause->message);
    }
    if (!relayed) return exception(raised.type, run[raised.stack], raised.message);
    return fmt::format("{} in {}, which passes on a worker's {}", raised.type, place(run[raised.stack]),
                       exception(relayed->type, relayed->stack, relayed->message));
}

void end_sentence(std::string& text) {
    text.erase(text.find_last_not_of(' ') + 1);
    if (text.empty() || std::string_view(".?!").find(text.back()) == std::string_view::npos) text += '.';
}

std::string signal(int number) {
    static const std::map<int, std::string> names = {
        {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"}, {SIGILL, "SIGILL"},
        {SIGTRAP, "SIGTRAP"}, {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
        {SIGKILL, "SIGKILL"}, {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"}, {SIGUSR2, "SIGUSR2"},
        {SIGPIPE, "SIGPIPE"}, {SIGALRM, "SIGALRM"}, {SIGTERM, "SIGTERM"}, {SIGXCPU, "SIGXCPU"},
        {SIGXFSZ, "SIGXFSZ"}, {SIGSYS, "SIGSYS"}};
    return names.contains(number) ? names.at(number) : fmt::format("signal {}", number);
}

std::string ending(const Ending& ending) {
    switch (ending.kind) {
        case Ending::Kind::running: return "is still running";
        case Ending::Kind::exited: return fmt::format("exited with status {}", ending.code);
        case Ending::Kind::killed:
            if (ending.by_processor_limit) return "was killed by SIGKILL at its hard RLIMIT_CPU";
            return ending.by_oom_killer ? "was killed by the OOM killer (SIGKILL)"
                                        : "was killed by " + signal(ending.code);
        case Ending::Kind::replaced: return "replaced itself with another program";
        case Ending::Kind::unknown: break;
    }
    return "stopped without exiting";
}

std::string lock_kind(LockKind kind) {
    switch (kind) {
        case LockKind::mutex: return "mutex";
        case LockKind::rwlock: return "rwlock";
        case LockKind::spin_lock: return "spin lock";
        case LockKind::semaphore: return "semaphore";
        case LockKind::python_lock: return "lock";
        case LockKind::gil: return "GIL";
    }
    return "lock";
}

std::string lock_name(const Run& run, const LockUse& lock) {
    if (lock.kind == LockKind::gil) return "GIL";
    if (const LockNote* note = note_about(run, lock.id)) {
        if (python_origin(run, *note) != nullptr) return name_by_origin(run, *note);
        if (!note->name.empty()) return note->name;
    }
    return run.names->variable(lock.stack.process, lock.address).value_or(fmt::format("{:#x}", lock.address));
}

std::string lock(const Run& run, const LockUse& lock) {
    if (lock.kind == LockKind::gil) return "the GIL";
    const LockNote* note = note_about(run, lock.id);
    const std::string name = lock_name(run, lock);
    if (lock.kind == LockKind::python_lock) {
        return fmt::format("the threading.{} {}at {}", lock.has(format::kRecursive) ? "RLock" : "Lock",
                           note != nullptr ? "first taken " : "", name);
    }
    const bool is_python_s = note != nullptr && python_origin(run, *note) != nullptr;
    if (!is_python_s && is_of_a_built_in_object(run, lock))
        return fmt::format("the lock {} inside a built-in object, such as a file or a SimpleQueue", name);
    if (!is_python_s) return lock_kind(lock.kind) + " " + name;
    return fmt::format("the multiprocessing {} made at {}",
                       run.is_noted(lock, format::kNotALock) ? "semaphore" : "lock", name);
}

std::string lock_in_mode(const Run& run, const LockUse& use) {
    if (use.kind != LockKind::rwlock) return lock(run, use);
    return lock(run, use) + (use.mode == LockMode::read ? " for reading" : " for writing");
}

std::string thread(const Run& run, ThreadId id) {
    const Thread& thread = run[id];
    const Process& process = run[thread.process];
    if (process.main_thread == id) {
        return process.parent ? fmt::format("process {}", process.pid)
                              : fmt::format("main thread {}", thread.tid);
    }
    const std::string name = thread.name.empty() ? "" : fmt::format(" ({})", thread.name);
    return fmt::format("thread {}{}{}", thread.tid, name,
                       process.parent ? fmt::format(" of process {}", process.pid) : "");
}

std::string holder(const Run& run, const Hold& hold) {
    return hold.holder ? thread(run, *hold.holder) : fmt::format("thread {}", hold.tid);
}

std::string place(const Stack& stack) {
    const Frame* frame = stack.call_site();
    if (frame == nullptr) return "an unknown place";
    const std::string site = place_of(as_part_of_its_function(stack, *frame));
    const Frame* caller = caller_of_wrapper(stack);
    return caller != nullptr ? site + " under " + place_of(as_part_of_its_function(stack, *caller)) : site;
}

std::string place_past_helpers(const Run& run, StackRef stack) {
    constexpr size_t kMostHelpers = 3;
    const std::vector<const Frame*> frames = own_frames(run[stack]);
    if (frames.empty()) return place(run[stack]);
    size_t helpers = 0;
    for (const Site& site : run.sites) {
        if (site.stack.process != stack.process) continue;
        const std::vector<const Frame*> others = own_frames(run[site.stack]);
        const auto parting = std::ranges::mismatch(frames, others, {}, &Frame::function, &Frame::function);
        const auto shared = size_t(parting.in1 - frames.begin());
        const bool has_other_caller =
            parting.in1 != frames.end() && parting.in2 != others.end() && shared <= kMostHelpers;
        if (has_other_caller && shared != 0 && (helpers == 0 || shared < helpers)) helpers = shared;
    }
    return place_of(as_part_of_its_function(run[stack], *frames[helpers]));
}

// How gloo or MPI passes the time says nothing.
static const Dependency* presumed_collective_of(const Run& run, const Thread& thread) {
    if (run.ranks.collectives != nullptr) return nullptr;
    const auto found = std::ranges::find_if(run.dependencies, [&](const Dependency& dependency) {
        return dependency.link == Dependency::Link::collective && &run[dependency.waiter] == &thread;
    });
    return found != run.dependencies.end() ? &*found : nullptr;
}

std::string wait(const Run& run, const Thread& thread) {
    if (thread.sighting && thread.sighting->activity == Activity::stopped) return "is stopped";
    if (!thread.wait) return is_busy(thread) ? "is running" : "mostly waits";
    const Wait& wait = *thread.wait;
    if (const Dependency* collective = presumed_collective_of(run, thread)) return collective->why;
    const bool is_seen_better =
        thread.sighting && (wait.kind == WaitKind::call || wait.kind == WaitKind::fork ||
                            (wait.kind == WaitKind::device && thread.sighting->owner));
    if (is_seen_better) return doing(run, *thread.sighting);
    switch (wait.kind) {
        case WaitKind::lock: {
            if (waits_for_import_lock(run, thread)) return "waits for the import lock of a module";
            const std::string primitive =
                wait.lock.kind == LockKind::gil ? "" : python_primitive(run[wait.lock.stack]);
            if (!primitive.empty() && run.is_noted(wait.lock, format::kNotALock))
                return "waits in " + primitive;
            return "waits for " + lock_in_mode(run, wait.lock) +
                   (primitive.empty() ? "" : " inside " + primitive);
        }
        case WaitKind::condition: {
            const bool is_held = std::ranges::any_of(
                run.holds, [&](const Hold& hold) { return hold.lock.id == wait.lock.id; });
            return is_held ? "waits on a condition variable, and needs " + lock(run, wait.lock) + " back"
                           : "waits on a condition variable, with " + lock(run, wait.lock);
        }
        case WaitKind::barrier: return "waits at a barrier";
        case WaitKind::child:
            return wait.object == 0 ? "waits for a child process"
                                    : fmt::format("waits for process {}", wait.object);
        case WaitKind::thread:
            for (const Thread& other : run.threads) {
                if (other.process == thread.process && other.handle == wait.object && !other.ended) {
                    return fmt::format("waits to join thread {}", other.tid);
                }
            }
            return "waits to join a thread";
        case WaitKind::device:
            return fmt::format("is inside {}{}{}", wait.call,
                               wait.device ? fmt::format(" on device {}", *wait.device) : "",
                               wait.object != 0 ? fmt::format(", for {:#x}", wait.object) : "");
        default: return "is inside " + wait.call;
    }
}

}  // namespace gputrace::wording
