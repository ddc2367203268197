// Everything that depends on the processor.
#pragma once

#include <elf.h>
#include <emmintrin.h>
#include <pthread.h>

#include <cstddef>
#include <cstdint>

#ifndef __x86_64__
#error "Only x86-64 is supported. A port needs this file and interposers/exports.map."
#endif

namespace gputrace::shim::arch {

inline constexpr size_t kPageSize = 4096;
inline constexpr size_t kHugePageSize = 2 << 20;

// The kernel's name for the clock source behind cycles(). It keeps that source only while the counters
// of all processors agree.
inline constexpr char kCycleClockSource[] = "tsc\n";

inline constexpr char kFirstLibcVersion[] = "GLIBC_2.2.5";

// The target of another relocation can be smaller than an address.
constexpr bool fills_an_import_slot(uint64_t relocation_type) {
    return relocation_type == R_X86_64_JUMP_SLOT || relocation_type == R_X86_64_GLOB_DAT;
}

inline uint64_t cycles() { return __builtin_ia32_rdtsc(); }

// pthread_self, without a call.
inline pthread_t own_thread_handle() {
    pthread_t handle = 0;
    asm("mov %%fs:0, %0" : "=r"(handle));
    return handle;
}

inline long system_call(long number, long a, long b, long c, long d, long e, long f) {
    long result = 0;
    register long r10 asm("r10") = d;
    register long r8 asm("r8") = e;
    register long r9 asm("r9") = f;
    asm volatile("syscall"
                 : "=a"(result)
                 : "a"(number), "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                 : "rcx", "r11", "memory");
    return result;
}

// A bit for each of the eight aligned words at `line` whose upper half is `half`. Others may be writing them,
// so this is a hint for atomic loads to confirm. It sees whatever those would have seen.
__attribute__((no_sanitize("thread"))) inline unsigned upper_halves_equal(const void* line, uint32_t half) {
    asm volatile("" ::: "memory");
    const auto* pairs = static_cast<const __m128*>(line);
    unsigned ways = 0;
    for (unsigned i = 0; i < 4; i += 2) {
        const __m128i halves =
            _mm_castps_si128(_mm_shuffle_ps(pairs[i], pairs[i + 1], _MM_SHUFFLE(3, 1, 3, 1)));
        ways |= _mm_movemask_ps(_mm_castsi128_ps(_mm_cmpeq_epi32(halves, _mm_set1_epi32(int(half)))))
                << 2 * i;
    }
    return ways;
}

// What __builtin_frame_address(0) points at. The caller's stack pointer is just above it.
struct Frame {
    uintptr_t caller_frame_pointer;
    uintptr_t return_address;
};

// DWARF register numbers.
inline constexpr unsigned kFramePointer = 6;
inline constexpr unsigned kStackPointer = 7;

inline bool spin_lock_is_taken(const pthread_spinlock_t* lock) {
    return __atomic_load_n(lock, __ATOMIC_RELAXED) <= 0;
}

// Exports `symbol`, which may have a version, as a jump through the hidden pointer `target`.
#define GPUTRACE_DEFINE_JUMP(label, symbol, target)                                                          \
    asm(".pushsection .text\n .globl " label "\n .type " label ", @function\n" label                         \
        ":\n .cfi_startproc\n"                                                                               \
        "jmp *" target "(%rip)\n .cfi_endproc\n .size " label ", . - " label "\n .symver " label ", " symbol \
        "\n .popsection")

// Defines dlsym, which must reach the real one by a jump: that finds its caller, and so the meaning of
// RTLD_NEXT and RTLD_DEFAULT, from the return address. `decide(handle, name)` returns two pointers:
// the answer, or else null and the real dlsym.
#define GPUTRACE_DEFINE_DLSYM(decide)                                                            \
    asm(".pushsection .text\n .globl dlsym\n .type dlsym, @function\n dlsym:\n .cfi_startproc\n" \
        "push %rdi\n push %rsi\n push %rsi\n .cfi_adjust_cfa_offset 24\n call " #decide          \
        "\n"                                                                                     \
        "pop %rsi\n pop %rsi\n pop %rdi\n .cfi_adjust_cfa_offset -24\n"                          \
        "test %rax, %rax\n jz 1f\n ret\n 1: jmp *%rdx\n"                                         \
        ".cfi_endproc\n .size dlsym, . - dlsym\n .popsection")

// Defines vfork, which cannot be a C function: the child returns first, and overwrites the return
// address that the parent still needs. So that address waits in a register, as it does in libc.
// Calls `{uint64_t token, void* wrapper} before(Frame*)`, and jumps to the wrapper if there is one. Otherwise
// calls `pid_t after(long result, uint64_t token, Frame*)` in both processes.
#define GPUTRACE_DEFINE_VFORK(before, after)                                                     \
    asm(".pushsection .text\n .globl vfork\n .type vfork, @function\n vfork:\n .cfi_startproc\n" \
        "push %rbp\n .cfi_adjust_cfa_offset 8\n"                                                 \
        "mov %rsp, %rdi\n call " #before                                                         \
        "\n mov %rax, %rsi\n"                                                                    \
        "pop %rbp\n .cfi_adjust_cfa_offset -8\n"                                                 \
        "test %rdx, %rdx\n jz 1f\n jmp *%rdx\n 1:\n"                                             \
        "pop %rdi\n .cfi_adjust_cfa_offset -8\n .cfi_register %rip, %rdi\n"                      \
        "mov $58, %eax\n syscall\n"                                                              \
        "push %rdi\n .cfi_adjust_cfa_offset 8\n .cfi_offset %rip, -8\n"                          \
        "push %rbp\n .cfi_adjust_cfa_offset 8\n"                                                 \
        "mov %rax, %rdi\n mov %rsp, %rdx\n call " #after                                         \
        "\n"                                                                                     \
        "pop %rbp\n .cfi_adjust_cfa_offset -8\n"                                                 \
        "ret\n .cfi_endproc\n .size vfork, . - vfork\n .popsection")

}  // namespace gputrace::shim::arch
