// The standard library's primitives, by the names under which a Python program calls them.
#include <fmt/format.h>

#include <filesystem>

#include "analyzer/model/wording.h"

namespace gputrace::wording {
namespace {

std::string module_of(const std::filesystem::path& file) {
    const std::filesystem::path package = file.parent_path().filename();
    if (package == "multiprocessing" || package == "multiprocess") return "multiprocessing";
    return file.string().ends_with("/concurrent/futures/_base.py") ? "concurrent.futures"
                                                                   : file.stem().string();
}

// Of a method in one of the standard library's files, which a frame does not say.
const char* class_of(const std::string& file, const std::string& method, bool is_innermost) {
    if (file == "threading" && method == "wait") return is_innermost ? "Condition." : "Event.";
    if (file == "threading" && method == "wait_for") return "Condition.";
    if (file == "threading" && method == "acquire") return "Semaphore.";
    if (file == "_base") return method == "result" || method == "exception" ? "Future." : "";
    if (file == "synchronize" && method == "set") return "Event.";
    if (file == "synchronize" && method == "wait") return is_innermost ? "Condition." : "Event.";
    if (file == "pool")
        return method == "get" || method == "wait" ? "AsyncResult."
               : method == "next"                  ? "IMapIterator."
                                                   : "Pool.";
    if (file == "queues" && (method == "join" || method == "task_done")) return "JoinableQueue.";
    return file.starts_with("queue") ? "Queue." : "";
}

}  // namespace

std::string python_primitive(const Stack& stack) {
    std::string primitive;
    bool is_proxy_s = false;
    for (const Frame& frame : stack.frames) {
        if (!frame.is_python) continue;
        if (is_proxy_s)
            return "a multiprocessing.Manager's " +
                   (frame.function == "__enter__" ? "acquire" : frame.function);
        const std::filesystem::path file = frame.file;
        const std::string module = module_of(file);
        if (frame.is_in_library() && module == "selectors") continue;  // how a timed wait for a pipe is made
        if (!frame.is_in_library() || (module != "threading" && module != "queue" &&
                                       module != "multiprocessing" && module != "concurrent.futures"))
            break;
        if (frame.function == "run" || frame.function == "worker") break;
        // A barrier, of threads or of processes, is the only one to wait through a function of this name.
        if (module == "threading" && frame.function == "_wait")
            return primitive.starts_with("multiprocessing") ? "multiprocessing.Barrier.wait"
                                                            : "threading.Barrier.wait";
        is_proxy_s = module == "multiprocessing" && frame.function == "_callmethod";
        if (frame.function.starts_with('_') || frame.function == "result_iterator" ||
            frame.function == "<genexpr>")
            continue;
        primitive = fmt::format("{}.{}{}", module, class_of(file.stem(), frame.function, primitive.empty()),
                                frame.function);
    }
    return primitive;
}

}  // namespace gputrace::wording
