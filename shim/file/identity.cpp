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

// No other variable reaches a trace: environments hold credentials.
constexpr std::string_view kRecordedVariables[] = {
    "CUDA_VISIBLE_DEVICES",
    "GPUTRACE_SKIP",
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "PMIX_NAMESPACE",
    "PMI_RANK",
    "PMI_SIZE",
    "RANK",
    "SLURM_JOB_ID",
    "SLURM_NTASKS",
    "SLURM_PROCID",
    "SLURM_RESTART_COUNT",
    "SLURM_STEP_ID",
    "WORLD_SIZE",
    "TORCHELASTIC_RESTART_COUNT",
    "TORCHELASTIC_RUN_ID",
};

struct Buffers {
    char file[1024];
    FixedString<2048> variables;
    utsname system;
};

}  // namespace

void describe_program(format::FileHeader& header, char* const* environment) {
    const kernel::Scratch<Buffers> buffers;
    if (!buffers) return;
    kernel::call(SYS_uname, &buffers->system);
    copy_text(header.host, buffers->system.nodename);
    kernel::read_file("/proc/sys/kernel/random/boot_id", header.boot_id, 37);

    const size_t length = kernel::read_file("/proc/self/cmdline", buffers->file, sizeof buffers->file);
    if (length > 0) std::replace(buffers->file, buffers->file + length - 1, '\0', ' ');
    header.command = store_text(buffers->file);

    for (const std::string_view name : kRecordedVariables) {
        if (const char* value = find_variable(environment, name))
            buffers->variables << name << "=" << value << "\n";
    }
    header.environment = store_text(buffers->variables.view());
}

void inherit_program(format::FileHeader& header, const format::FileHeader& parent) {
    std::memcpy(header.host, parent.host, sizeof header.host);
    std::memcpy(header.boot_id, parent.boot_id, sizeof header.boot_id);
    header.command = parent.command;
    header.environment = parent.environment;
    header.frees_unseen = parent.frees_unseen;
}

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
