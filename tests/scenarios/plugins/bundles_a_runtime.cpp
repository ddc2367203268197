// Linked to its own copy of the runtime, and then to the client, which the loader binds to that copy too.
extern "C" int bundle_version() { return 1; }
