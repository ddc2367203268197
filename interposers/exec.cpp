// The exec family. These also run in the child of a vfork, and then log to its parent's ring, with the
// child's pid as the event's object.
#include <alloca.h>
#include <unistd.h>

#include <cstdarg>

#include "interposers/hook.h"
#include "shim/file/run_folder.h"
#include "shim/system/kernel.h"

namespace gputrace::interposers {
namespace {

using Exec = int(const char*, char* const*, char* const*);

// The forms without an environment argument go through these, so that they can pass the run on too.
constinit Hook<Exec> by_path{{"execve", shim::Part::processes}};
constinit Hook<Exec> by_search{{"execvpe", shim::Part::processes}};

// `real` takes the environment.
template <class Real>
GPUTRACE_INLINE int replace_image(shim::CallName& name, char* const* environment, Real real) {
    environment = GPUTRACE_WITH_RUN(environment);
    Call call(name);
    if (!call) return real(environment);
    const int32_t pid = shim::kernel::pid();
    call.announce(pid);
    shim::set_image_state(format::ImageState::replaced);
    const int result = call.forward([&] { return real(environment); });
    shim::set_image_state(format::ImageState::running);
    call.stamp();
    call.finish(pid, from_errno(result));
    return result;
}

GPUTRACE_INLINE int execute(shim::CallName& name, Hook<Exec>& real, const char* program,
                            char* const* arguments, char* const* environment) {
    return replace_image(name, environment,
                         [&](char* const* passed) { return real(program, arguments, passed); });
}

// Under its own name if it can be, which another library may have wrapped.
template <class Function>
GPUTRACE_INLINE int execute_as(Hook<Function>& hook, Hook<Exec>& general, const char* program,
                               char* const* arguments) {
    return replace_image(hook, environ, [&](char* const* passed) {
        return passed == environ ? hook(program, arguments) : general(program, arguments, passed);
    });
}

enum class Environment { inherited, follows };

int execute_list(shim::CallName& name, Hook<Exec>& real, Environment source, const char* program,
                 const char* first, va_list rest) {
    size_t count = 1;
    va_list counting;
    va_copy(counting, rest);
    for (const char* argument = first; argument != nullptr; argument = va_arg(counting, const char*)) ++count;
    va_end(counting);
    auto** arguments = static_cast<const char**>(alloca(count * sizeof(char*)));
    arguments[0] = first;
    for (size_t i = 1; i < count; ++i) arguments[i] = va_arg(rest, const char*);
    char* const* environment = source == Environment::follows ? va_arg(rest, char* const*) : environ;
    return execute(name, real, program, const_cast<char* const*>(arguments), environment);
}

}  // namespace

#define GPUTRACE_HOOK_EXEC_LIST(name, real, environment)                                                     \
    extern "C" [[gnu::visibility("default")]] int gputrace_##name(const char*, const char*, ...) asm(#name); \
    extern "C" int gputrace_##name(const char* program, const char* first, ...) {                            \
        static constinit shim::CallName call_name{#name, shim::Part::processes};                             \
        va_list rest;                                                                                        \
        va_start(rest, first);                                                                               \
        const int result = execute_list(call_name, real, environment, program, first, rest);                 \
        va_end(rest);                                                                                        \
        return result;                                                                                       \
    }

// clang-format off
GPUTRACE_HOOK_EXEC_LIST(execl, by_path, Environment::inherited)
GPUTRACE_HOOK_EXEC_LIST(execle, by_path, Environment::follows)
GPUTRACE_HOOK_EXEC_LIST(execlp, by_search, Environment::inherited)
GPUTRACE_HOOK(processes, execv, (const char* path, char* const* arguments), execute_as(hook, by_path, path, arguments))
GPUTRACE_HOOK(processes, execvp, (const char* file, char* const* arguments),
              execute_as(hook, by_search, file, arguments))
GPUTRACE_HOOK(processes, execve, (const char* path, char* const* arguments, char* const* environment),
              execute(hook, hook, path, arguments, environment))
GPUTRACE_HOOK(processes, execvpe, (const char* file, char* const* arguments, char* const* environment),
              execute(hook, hook, file, arguments, environment))
GPUTRACE_HOOK(processes, fexecve, (int file, char* const* arguments, char* const* environment),
              replace_image(hook, environment, [&](char* const* passed) { return hook(file, arguments, passed); }))
GPUTRACE_HOOK_AS(processes, int, execveat, "gputrace_execveat",
                 (int folder, const char* path, char* const* arguments, char* const* environment, int flags),
                 replace_image(hook, environment, [&](char* const* passed) { return hook(folder, path, arguments, passed, flags); }))
asm(".symver gputrace_execveat, execveat@GLIBC_2.34");
// clang-format on

}  // namespace gputrace::interposers
