// Stands in for NVML, under whose name the test copies it: two cards, of which the first is busy.
#include <cstdint>
#include <cstdio>

extern "C" {

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetCount_v2(unsigned* count) {
    *count = 2;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t* card) {
    *card = index + 1;
    return 0;
}

int nvmlDeviceGetName(uintptr_t card, char* name, unsigned size) {
    std::snprintf(name, size, "Simulated GPU %d", int(card) - 1);
    return 0;
}

int nvmlDeviceGetUtilizationRates(uintptr_t card, unsigned* rates) {
    rates[0] = card == 1 ? 100 : 0;
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses(uintptr_t card, unsigned* count, uint64_t* processes) {
    *count = card == 1 ? 1 : 0;
    processes[0] = 4242;
    processes[1] = 1 << 20;
    return 0;
}
}
