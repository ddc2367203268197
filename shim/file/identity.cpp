#include "shim/file/identity.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstring>

#include "shim/file/mapped_table.h"
#include "shim/settings.h"
#include "shim/system/fixed_string.h"
#include "shim/system/kernel.h"

namespace gputrace::shim {
namespace {

// For a forked child: the parent's header goes on changing after the fork. Written under the GIL.
constinit decltype(format::FileHeader::python_handlers) python_handlers{};

// No other variable reaches a trace: environments hold credentials.
constexpr std::string_view kRecordedVariables[] = {
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_CACHE_DISABLE",
    "CUDA_CACHE_MAXSIZE",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_DEVICE_ORDER",
    "CUDA_DISABLE_PTX_JIT",
    "CUDA_FORCE_PTX_JIT",
    "CUDA_INJECTION64_PATH",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
    "CUDA_VISIBLE_DEVICES",
    "GLOO_SOCKET_IFNAME",
    "GPUTRACE_EVENTS",
    "GPUTRACE_HEAP",
    "GPUTRACE_OWN",
    "GPUTRACE_SKIP",
    "GPUTRACE_STALL",
    "GROUP_RANK",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "MALLOC_ARENA_MAX",
    "MASTER_ADDR",
    "MASTER_PORT",
    "MKL_NUM_THREADS",
    "NCCL_ALGO",
    "NCCL_BUFFSIZE",
    "NCCL_CUMEM_ENABLE",
    "NCCL_DEBUG",
    "NCCL_IB_DISABLE",
    "NCCL_IB_HCA",
    "NCCL_IB_TIMEOUT",
    "NCCL_NET",
    "NCCL_NET_GDR_LEVEL",
    "NCCL_NVLS_ENABLE",
    "NCCL_P2P_DISABLE",
    "NCCL_P2P_LEVEL",
    "NCCL_PROTO",
    "NCCL_SHM_DISABLE",
    "NCCL_SOCKET_IFNAME",
    "NSYS_PROFILING_SESSION_ID",
    "NVIDIA_TF32_OVERRIDE",
    "NVPROF_ID",
    "NVTX_INJECTION64_PATH",
    "NV_SANITIZER_INJECTION_PORT_BASE",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "PMI_JOBID",
    "PMI_RANK",
    "PMI_SIZE",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "RANK",
    "SLURM_JOB_ID",
    "SLURM_LOCALID",
    "SLURM_NTASKS",
    "SLURM_PROCID",
    "SLURM_RESTART_COUNT",
    "SLURM_STEP_ID",
    "SLURM_STEP_NUM_TASKS",
    "TF_FORCE_GPU_ALLOW_GROWTH",
    "TORCHELASTIC_RESTART_COUNT",
    "TORCHELASTIC_RUN_ID",
    "TORCH_NCCL_ASYNC_ERROR_HANDLING",
    "TORCH_NCCL_BLOCKING_WAIT",
    "WORLD_SIZE",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
};

constexpr size_t kLongestValue = 2048;

constexpr std::string_view kProfilerVariables[] = {"CUDA_INJECTION64_PATH", "NSYS_PROFILING_SESSION_ID",
                                                   "NVPROF_ID", "NV_SANITIZER_INJECTION_PORT_BASE"};

// Written before the recorder's gate opens.
constinit bool has_profiler = false;

struct Buffers {
    char file[1024];
    FixedString<std::size(kRecordedVariables) * (kLongestValue + 64)> variables;
    utsname system;
};

}  // namespace

void describe_program(format::FileHeader& header, char* const* environment) {
    has_profiler = std::ranges::any_of(kProfilerVariables, [&](std::string_view name) {
        return find_variable(environment, name) != nullptr;
    });
    const kernel::Scratch<Buffers> buffers;
    if (!buffers) return;
    kernel::call(SYS_uname, &buffers->system);
    copy_text(header.host, buffers->system.nodename);
    kernel::read_file("/proc/sys/kernel/random/boot_id", header.boot_id, 37);

    const size_t length = kernel::read_file("/proc/self/cmdline", buffers->file, sizeof buffers->file);
    if (length > 0) std::replace(buffers->file, buffers->file + length - 1, '\0', ' ');
    header.command = store_text(buffers->file);

    for (const std::string_view name : kRecordedVariables) {
        const char* value = find_variable(environment, name);
        if (value == nullptr) continue;
        // One long path must not crowd out the rest, nor a second line pass for another variable.
        const size_t kept = std::min(std::strcspn(value, "\n"), kLongestValue);
        buffers->variables << name << "=" << std::string_view(value, kept) << "\n";
    }
    header.environment = store_text(buffers->variables.view());
}

void inherit_program(format::FileHeader& header, const format::FileHeader& parent) {
    std::memcpy(header.host, parent.host, sizeof header.host);
    std::memcpy(header.boot_id, parent.boot_id, sizeof header.boot_id);
    header.command = parent.command;
    header.environment = parent.environment;
    header.frees_unseen = parent.frees_unseen;
    std::memcpy(header.python_handlers, python_handlers, sizeof header.python_handlers);
}

void set_python_handler(format::FileHeader& header, int signal, format::StackId stack) {
    header.python_handlers[signal] = python_handlers[signal] = stack;
}

bool is_under_profiler() { return has_profiler; }

void describe_process(format::FileHeader& header) {
    header.parent_pid = int32_t(kernel::call(SYS_getppid));
    struct stat pid_namespace {};
    kernel::call(SYS_newfstatat, AT_FDCWD, "/proc/self/ns/pid", &pid_namespace, 0);
    header.pid_namespace = pid_namespace.st_ino;

    char stat[512];
    kernel::read_file("/proc/self/stat", stat, sizeof stat);
    const char* end_of_name = std::strrchr(stat, ')');
    std::string_view fields = end_of_name == nullptr ? "" : end_of_name;
    for (int field = 2; field < 22; ++field) take_field(fields, ' ');
    parse_number(take_field(fields, ' '), 10, header.kernel_start);
}

}  // namespace gputrace::shim
