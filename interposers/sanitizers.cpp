// AddressSanitizer's shared runtime ends the program if any library is preloaded ahead of it, in case that
// hides calls from it. The hooks pass every call on. A program's own definition of this comes first, and
// ASAN_OPTIONS last. NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
    return "verify_asan_link_order=0";
}
