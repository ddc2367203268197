// A preload that takes each stack twice, with the shim's walker and with libunwind, at every lock and post of
// a real program. At exit it prints how many were equal, cut short and wrong.
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "shim/file/mapped_table.h"
#include "shim/stacks/stack_walker.h"
#include "shim/system/next_symbol.h"

namespace gputrace::shim {

bool recognize_interpreter(Module&) { return false; }

namespace {

constexpr int kMost = 300;

struct PerThread {
    StackWalker walker;
    uintptr_t ours[kMost];
    void* theirs[kMost];
};

int (*unw_backtrace)(void**, int);
std::atomic<uint64_t> equal, cut_short, wrong, disputed;
[[gnu::tls_model("initial-exec")]] thread_local PerThread* state;
[[gnu::tls_model("initial-exec")]] thread_local bool is_inside;

template <class Record>
const Record& record_at(format::Table table, auto id) {
    return *static_cast<Record*>(locate_record(table, uint32_t(id), sizeof(Record)));
}

// Innermost first. Returns how many.
int addresses_of(format::StackId stack, uintptr_t* addresses, bool& is_cut_short) {
    int count = 0;
    while (stack != format::StackId::none) {
        const auto& node = record_at<format::StackNode>(format::Table::stacks, stack);
        is_cut_short = node.module == format::kCutShort;
        const bool has_module = node.module < format::kFirstPseudoModule;
        if (!is_cut_short) {
            addresses[count++] =
                node.offset +
                (has_module ? record_at<format::ModuleRecord>(format::Table::modules, node.module).bias : 0);
        }
        stack = node.caller;
    }
    return count;
}

// The reference begins with frames of this file. We name a byte inside each call, and it the one after.
bool agrees(int ours, int theirs, bool is_cut_short) {
    const auto same = [](uintptr_t our, void* their) {
        return reinterpret_cast<uintptr_t>(their) - our <= 1;
    };
    void** end = state->theirs + theirs;
    void** first =
        std::find_if(state->theirs, end, [&](void* address) { return same(state->ours[0], address); });
    const ptrdiff_t common = std::min<ptrdiff_t>(ours, end - first);
    // libunwind guesses its way through code that has no rules, and libgcc adds a null at the end.
    const bool has_length =
        is_cut_short ? ours <= end - first : ours == end - first - (end[-1] == nullptr ? 1 : 0);
    return has_length && std::equal(state->ours, state->ours + common, first, same);
}

[[gnu::noinline]] void check(const arch::Frame* frame) {
    // libunwind locks mutexes, and can hang in a forked child.
    if (unw_backtrace == nullptr || is_inside || getpid() != file_header().pid) return;
    is_inside = true;
    if (state == nullptr) {
        state = static_cast<PerThread*>(kernel::allocate(sizeof(PerThread)));
        state->walker.begin_thread();
    }
    bool is_cut_short = false;
    const int ours = addresses_of(state->walker.capture(frame), state->ours, is_cut_short);
    if (agrees(ours, unw_backtrace(state->theirs, kMost), is_cut_short)) {
        ++(is_cut_short ? cut_short : equal);
    } else if (agrees(ours, backtrace(state->theirs, kMost), is_cut_short)) {
        ++disputed;  // libgcc's unwinder is on our side
    } else if (++wrong <= 3) {
        backtrace_symbols_fd(state->theirs, backtrace(state->theirs, kMost), STDERR_FILENO);
        for (int i = 0; i < ours; ++i) dprintf(STDERR_FILENO, "ours: %#zx\n", state->ours[i]);
    }
    is_inside = false;
}

[[gnu::constructor]] void start() {
    file_header().pid = getpid();
    void* frame = nullptr;
    backtrace(&frame, 1);  // loads libgcc
    // Local, or it would take over the C++ runtime's unwinding.
    void* libunwind = dlopen("libunwind.so.8", RTLD_NOW | RTLD_LOCAL);
    unw_backtrace = reinterpret_cast<decltype(unw_backtrace)>(dlsym(libunwind, "unw_backtrace"));
}

[[gnu::destructor]] void finish() {
    if (getpid() != file_header().pid) return;
    dprintf(STDERR_FILENO, "stacks: %lu equal, %lu cut short, %lu disputed, %lu wrong\n", equal.load(),
            cut_short.load(), disputed.load(), wrong.load());
}

template <class Object>
int forward(std::atomic<int (*)(Object*)>& real, const char* name, Object* object) {
    if (real.load() == nullptr) real.store(reinterpret_cast<int (*)(Object*)>(next_libc_symbol(name)));
    return real.load()(object);
}

}  // namespace

#define CHECK_STACKS_AT(name, Object)                                                 \
    extern "C" [[gnu::visibility("default")]] int checked_##name(Object*) asm(#name); \
    extern "C" int checked_##name(Object* object) {                                   \
        static std::atomic<int (*)(Object*)> real;                                    \
        check(static_cast<const arch::Frame*>(__builtin_frame_address(0)));           \
        return forward(real, #name, object);                                          \
    }

CHECK_STACKS_AT(pthread_mutex_lock, pthread_mutex_t)
CHECK_STACKS_AT(pthread_mutex_unlock, pthread_mutex_t)
CHECK_STACKS_AT(sem_post, sem_t)

extern "C" [[gnu::visibility("default")]] int checked_dlclose(void*) asm("dlclose");
extern "C" int checked_dlclose(void* library) {
    static std::atomic<int (*)(void*)> real;
    const int result = forward(real, "dlclose", library);
    notice_unloaded_modules([](uintptr_t, uintptr_t) {});
    return result;
}

}  // namespace gputrace::shim
