// A package with its own copy of NCCL inside, and a loader's variable under one of the driver's names.

extern "C" {

void* cuCtxGetCurrent;

[[gnu::noinline]] int ncclGroupStart() { return 42; }

int run_plugin() { return ncclGroupStart() == 42 ? 0 : 1; }
}
