// A program that loads the Python library named by its argument, and runs code in it.
#include <dlfcn.h>

#include "tests/scenarios/scenario.h"

NAMED static void run_script(void* python) {
    const char* script = "import threading\ndef in_script():\n    with threading.Lock(): pass\nin_script()\n";
    EXPECT(reinterpret_cast<int (*)(const char*)>(dlsym(python, "PyRun_SimpleString"))(script) == 0);
}

SCENARIO(embed) {
    void* python = dlopen(arguments[0], RTLD_NOW | RTLD_GLOBAL);
    EXPECT(python != nullptr);
    reinterpret_cast<void (*)()>(dlsym(python, "Py_Initialize"))();
    run_script(python);
    reinterpret_cast<void (*)()>(dlsym(python, "Py_Finalize"))();
    dlclose(python);
    EXPECT(Mutex().lock() == 0);
}

SCENARIO(unloads_without_finalizing) {
    void* python = dlopen(arguments[0], RTLD_NOW | RTLD_GLOBAL);
    EXPECT(python != nullptr);
    // An extension module would keep the library loaded.
    if (auto* no_site = static_cast<int*>(dlsym(python, "Py_NoSiteFlag"))) *no_site = 1;
    reinterpret_cast<void (*)(int)>(dlsym(python, "Py_InitializeEx"))(0);
    EXPECT(reinterpret_cast<int (*)(const char*)>(dlsym(python, "PyRun_SimpleString"))("pass") == 0);
    dlclose(python);
    EXPECT(munmap(&in_shared_memory<int>(), sizeof(int)) == 0 && Mutex().lock() == 0);
}
