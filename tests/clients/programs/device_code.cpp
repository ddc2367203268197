// Prints the architectures of a library's machine code, and then how many PTX images it has.
#include <cstdio>

#include "analyzer/symbols/fatbin.h"

int main(int /*count*/, char** arguments) {
    const gputrace::symbols::DeviceCode code = gputrace::symbols::device_code_of(arguments[1]);
    for (const int architecture : code.machine_code) std::printf("%d ", architecture);
    std::printf("\n%zu\n", code.ptx_images);
}
