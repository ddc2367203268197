// The one file that differs between libcudart.so.12 and libcudart.so.13.
#include "tests/simulated/runtime/driver_access.h"

#ifndef RUNTIME_VERSION
#define RUNTIME_VERSION 13000
#endif

const int simulated::runtime_version = RUNTIME_VERSION;
