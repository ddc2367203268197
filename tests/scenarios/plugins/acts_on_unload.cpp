// Its destructor runs what the program has given it, inside dlclose.
extern "C" {
void (*on_unload)();
}

[[gnu::destructor]] static void act() {
    if (on_unload != nullptr) on_unload();
}
