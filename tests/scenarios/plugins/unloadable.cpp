// dlopen maps it, fails to bind it, and unmaps it again.
extern "C" int defined_nowhere;

extern "C" int run_plugin() { return defined_nowhere; }
