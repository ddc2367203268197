// Loads each plugin privately, as Python loads extensions, and then has each use its runtime.
#include <dlfcn.h>

#include <cstdio>
#include <vector>

int main(int count, char** arguments) {
    std::vector<void*> plugins;
    for (int i = 1; i < count; i++) {
        plugins.push_back(dlopen(arguments[i], RTLD_LAZY | RTLD_LOCAL));
        if (plugins.back()) continue;
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    for (void* plugin : plugins) reinterpret_cast<void (*)()>(dlsym(plugin, "use_runtime"))();
}
