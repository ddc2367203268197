// The least library that appears in a stack.
extern "C" int call_back(void (*callback)()) {
    callback();
    return 0;
}
