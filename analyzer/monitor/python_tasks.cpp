#include "analyzer/monitor/python_tasks.h"

#include <algorithm>

#include "analyzer/monitor/python_exceptions.h"

namespace gputrace::monitor {
namespace {

constexpr size_t kMostTasks = 256;
constexpr size_t kMostFrames = 64;
constexpr size_t kLargestTask = 512;  // bytes
constexpr std::string_view kTask = "_asyncio.Task";

// A task's first words are the same from 3.9 to 3.15. The others are found by what they hold.
constexpr size_t kLoopWord = 0;
constexpr size_t kExceptionWord = 4;

class TaskReader {
public:
    TaskReader(const Remote& memory, PythonReader& reader, PythonObjects& objects)
        : memory_(memory), reader_(reader), objects_(objects), search_(objects, kTask) {}

    std::vector<AsyncTask> read(uint64_t thread_state, const std::vector<PythonFrame>& frames) {
        const PythonFrame& round = frames[1];
        const uint64_t loop = reader_.variable(round, "self");
        const auto caller = std::ranges::find_if(frames, [&](const PythonFrame& frame) {
            return frame.frame.function == "run_until_complete" && frame.frame.file == round.frame.file;
        });
        const uint64_t first = caller != frames.end() ? reader_.variable(*caller, "future") : 0;
        add(first);
        reader_.version() >= 14 ? add_linked(thread_state, loop) : add_registered(round.globals);
        std::vector<AsyncTask> tasks;
        // Describing one can add others.
        for (size_t next = 0; next < found_.size();) {
            const uint64_t address = found_[next++];
            const std::vector<uint64_t> body =
                memory_.words(reader_.place_of(address, kObjectHeader), words_of(address));
            if (body.size() <= kExceptionWord || body[kLoopWord] != loop) continue;
            if (std::optional<AsyncTask> task = describe(body)) {
                task->is_first = address == first;
                tasks.push_back(std::move(*task));
            }
        }
        return tasks;
    }

private:
    size_t words_of(uint64_t task) {
        const uint64_t header = reader_.header_size();
        return (std::clamp<uint64_t>(objects_.size_of(task), header, header + kLargestTask) - header) / 8;
    }

    void add(uint64_t address) {
        if (found_.size() < kMostTasks && objects_.type_name(address) == kTask &&
            std::ranges::count(found_, address) == 0)
            found_.push_back(address);
    }

    void add_within(std::vector<uint64_t> roots, int depth) {
        for (const uint64_t address : search_.within(depth, std::move(roots))) add(address);
    }

    // Until 3.13 all are in a WeakSet.
    void add_registered(uint64_t globals) {
        const uint64_t module = reader_.member(reader_.look_up(globals, "tasks"), kObjectHeader);
        add_within({reader_.look_up(module, reader_.version() >= 12 ? "_scheduled_tasks" : "_all_tasks")}, 5);
    }

    // From 3.14 those that wait are in a ring, by two words near their ends. Its head is in the thread's
    // state, behind the running loop and task, and from 3.15 one more word.
    void add_linked(uint64_t thread_state, uint64_t loop) {
        const std::vector<uint64_t> state = memory_.words(thread_state, 256);
        const auto running = std::ranges::find(state, loop);
        if (running == state.end()) return;
        const uint64_t head =
            thread_state + 8 * (running - state.begin() + (reader_.version() >= 15 ? 3 : 2));
        uint64_t node = memory_.word(head);
        for (size_t i = 0; i < kMostTasks && node != head && node != 0; ++i, node = memory_.word(node)) {
            uint64_t task = node;
            while (node - task < kLargestTask && objects_.type_name(task) != kTask) task -= 8;
            add(task);
        }
    }

    std::optional<AsyncTask> describe(const std::vector<uint64_t>& body) {
        const auto coroutine =
            std::ranges::find_if(body.begin() + kExceptionWord, body.end(),
                                 [&](uint64_t word) { return objects_.type_name(word) == "coroutine"; });
        if (coroutine == body.end()) return std::nullopt;
        // Among pointers, the one word that begins with a small number: 1 for cancelled, 2 for finished.
        const auto state = std::find_if(body.begin(), coroutine, [](uint64_t word) {
            return uint32_t(word) == 1 || uint32_t(word) == 2;
        });
        if (state == coroutine) return describe_waiting(*coroutine, coroutine[-1]);
        const bool is_unretrieved = (*state >> (reader_.version() >= 14 ? 48 : 32) & 1) != 0;
        if (!is_unretrieved || body[kExceptionWord] == 0) return std::nullopt;
        return describe_failed(body[kExceptionWord]);
    }

    AsyncTask describe_waiting(uint64_t coroutine, uint64_t awaited) {
        AsyncTask task;
        const std::string_view kind = objects_.type_name(awaited);
        task.awaits_tasks = kind == kTask || kind == "_GatheringFuture";
        std::vector<uint64_t> held{awaited};
        while (task.stack.frames.size() < kMostFrames) {
            // An `async for` awaits its generator through an object whose first word that is.
            if (objects_.type_name(coroutine) == "async_generator_asend") {
                coroutine = reader_.member(coroutine, kObjectHeader);
            } else if (objects_.type_name(coroutine) != "coroutine") {
                break;
            }
            const std::optional<PythonFrame> frame = reader_.frame_of_coroutine(coroutine);
            if (!frame) break;
            task.stack.frames.insert(task.stack.frames.begin(), frame->frame);
            std::vector<uint64_t> variables = memory_.words(frame->locals, frame->slots);
            for (uint64_t& reference : variables) reference &= ~kReferenceTags;
            if (task.primitive_class.empty() && frame->frame.file.ends_with("/asyncio/locks.py") &&
                !variables.empty())
                task.primitive_class = objects_.type_name(variables[0]);
            held.insert(held.end(), variables.begin(), variables.end());
            // From 3.15 an empty slot follows what it awaits.
            if (reader_.version() >= 15 && !variables.empty() && variables.back() == 0) variables.pop_back();
            coroutine = variables.empty() ? 0 : variables.back();
        }
        // A task that has failed has left the ring.
        if (reader_.version() >= 14) add_within(held, 4);
        return task;
    }

    AsyncTask describe_failed(uint64_t exception) {
        AsyncTask task;
        task.exception = objects_.type_name(exception);
        task.message = message_of(exception, reader_, objects_);
        task.stack = reader_.traceback_of(exception);
        return task;
    }

    const Remote& memory_;
    PythonReader& reader_;
    PythonObjects& objects_;
    ObjectSearch search_;
    std::vector<uint64_t> found_;
};

}  // namespace

bool is_idle_event_loop(const std::vector<PythonFrame>& frames) {
    return frames.size() > 2 && frames[0].frame.function == "select" &&
           frames[1].frame.function == "_run_once" &&
           frames[1].frame.file.ends_with("/asyncio/base_events.py");
}

size_t count_timers(PythonReader& reader, PythonObjects& objects, const std::vector<PythonFrame>& frames) {
    const auto is_timer = [&](uint64_t item) { return objects.type_name(item) == "TimerHandle"; };
    // The loop's attributes are up to three steps from it, and one is the list of its timers.
    for (const uint64_t address :
         ObjectSearch(objects, kTask).within(3, {reader.variable(frames[1], "self")})) {
        if (objects.type_name(address) != "list") continue;
        const std::vector<uint64_t> items = objects.referents_of(address);
        if (!items.empty() && std::ranges::all_of(items, is_timer)) return items.size();
    }
    return 0;
}

std::vector<AsyncTask> read_tasks(const Remote& memory, PythonReader& reader, PythonObjects& objects,
                                  uint64_t thread_state, const std::vector<PythonFrame>& frames) {
    return TaskReader(memory, reader, objects).read(thread_state, frames);
}

}  // namespace gputrace::monitor
