// Takes a lock at the end of random chains of awkward frames, and prints libunwind's stack for each.
#include <alloca.h>
#include <dlfcn.h>
#include <link.h>
#include <ucontext.h>

#include <csignal>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "tests/scenarios/scenario.h"

using Step = void (*)(int depth);

static int (*reference_backtrace)(void**, int);
static std::mt19937 random_numbers(7);  // NOLINT(cert-msc51-cpp)
static pthread_spinlock_t probe;

static void descend(int depth);

static void keep(const void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

// One line: the ELF address of each caller.
NAMED static void leaf() {
    void* frames[256];
    const int count = reference_backtrace(frames, 256);
    for (int i = 1; i < count; ++i) {
        Dl_info ignored;
        link_map* module = nullptr;
        EXPECT(dladdr1(frames[i], &ignored, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP) != 0);
        if (std::string_view(module->l_name).ends_with("libgputrace.so")) continue;
        std::printf("%zu ", reinterpret_cast<uintptr_t>(frames[i]) - module->l_addr);
    }
    std::puts("");
    pthread_spin_init(&probe, 0);
}

NAMED static void plain(int depth) { descend(depth); }

// The same size as `plain`, so that only the return address tells their stacks apart.
NAMED static void twin(int depth) { descend(depth); }

NAMED static void large(int depth) {
    char buffer[9000];
    keep(buffer);
    descend(depth);
}

NAMED static void variable_size(int depth) {
    keep(alloca(16 * (1 + random_numbers() % 4)));
    descend(depth);
}

NAMED static void realigned(int depth) {
    alignas(64) char buffer[64];
    keep(buffer);
    keep(alloca(16 * (1 + random_numbers() % 4)));
    descend(depth);
}

static int depth_to_resume;

NAMED static void through_libc(int depth) {
    depth_to_resume = depth;
    int pair[2] = {};
    qsort(pair, 2, sizeof(int), [](const void*, const void*) {
        descend(depth_to_resume);
        return 0;
    });
}

NAMED static void through_signal(int depth) {
    depth_to_resume = depth;
    raise(random_numbers() % 2 == 0 ? SIGUSR1 : SIGUSR2);
}

NAMED static void descend(int depth) {
    constexpr Step kSteps[] = {plain,         twin,      plain,        twin,          large,
                               variable_size, realigned, through_libc, through_signal};
    depth == 0 ? leaf() : kSteps[random_numbers() % std::size(kSteps)](depth - 1);
}

static void walk_randomly() {
    std::vector<char> memory(1 << 20);
    stack_t alternate{memory.data(), 0, memory.size()};
    sigaltstack(&alternate, nullptr);
    for (int i = 0; i < 1500; ++i) descend(int(random_numbers() % (i % 10 == 0 ? 24 : 4)));
    alternate.ss_flags = SS_DISABLE;
    sigaltstack(&alternate, nullptr);
}

SCENARIO(random_chains) {
    // Local, or it would take over the C++ runtime's unwinding.
    void* libunwind = dlopen("libunwind.so.8", RTLD_NOW | RTLD_LOCAL);
    EXPECT(libunwind != nullptr);
    reference_backtrace = reinterpret_cast<decltype(reference_backtrace)>(dlsym(libunwind, "unw_backtrace"));
    struct sigaction action {};
    action.sa_handler = [](int) { descend(depth_to_resume); };
    action.sa_flags = SA_NODEFER;
    sigaction(SIGUSR1, &action, nullptr);
    action.sa_flags |= SA_ONSTACK;
    sigaction(SIGUSR2, &action, nullptr);
    walk_randomly();
    std::thread(walk_randomly).join();
}

NAMED static void recurse(int depth) { depth == 0 ? void(pthread_spin_init(&probe, 0)) : recurse(depth - 1); }

SCENARIO(very_deep) { recurse(1000); }

SCENARIO(coroutine) {
    static char stack[64 << 10];
    ucontext_t caller;
    ucontext_t own;
    getcontext(&own);
    own.uc_stack = {stack, 0, sizeof stack};
    own.uc_link = &caller;
    makecontext(
        &own, [] { recurse(2); }, 0);
    swapcontext(&caller, &own);
}

// The frame pointer that its rule relies on points at nothing.
extern "C" void lying_frame(void (*callee)());
asm(".pushsection .text\n .type lying_frame, @function\n lying_frame:\n .cfi_startproc\n push %rbp\n"
    ".cfi_def_cfa %rbp, 16\n movabs $0x7ffffffff000, %rbp\n call *%rdi\n pop %rbp\n ret\n .cfi_endproc\n"
    ".size lying_frame, . - lying_frame\n .popsection");

SCENARIO(wrong_rule) {
    lying_frame([] { recurse(0); });
}

// Each of its 800 calls has a rule of its own. It makes the odd ones, or the even ones.
extern "C" void long_frame(void (*callee)(), int parity);
asm(".pushsection .text\n .type long_frame, @function\n long_frame:\n .cfi_startproc\n sub $8, %rsp\n"
    ".cfi_adjust_cfa_offset 8\n .rept 800\n xor $1, %esi\n push %rdi\n push %rsi\n .cfi_adjust_cfa_offset "
    "16\n"
    "jz 1f\n call *%rdi\n 1: mov (%rsp), %rsi\n mov 8(%rsp), %rdi\n .endr\n add $(800 * 16 + 8), %rsp\n"
    ".cfi_def_cfa_offset 8\n ret\n .cfi_endproc\n .size long_frame, . - long_frame\n .popsection");

SCENARIO(long_function) {
    for (const int parity : {0, 1}) long_frame([] { recurse(0); }, parity);
}

namespace loader {
struct Cache {
    [[gnu::always_inline]] static void inner() { EXPECT(pthread_spin_init(&probe, 0) == 0); }  // inner line
    NAMED static void outer(int /*unused*/) { inner(); }                                       // outer line
};
}  // namespace loader

SCENARIO(inlined) { loader::Cache::outer(0); }
