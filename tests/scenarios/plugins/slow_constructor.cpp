// Keeps the loader's lock, says so on the socket with descriptor 9, and waits for an answer.
#include <unistd.h>

[[gnu::constructor]] static void wait_inside_dlopen() {
    char byte = 0;
    if (write(9, &byte, 1) != 1 || read(9, &byte, 1) != 1) _exit(98);
}
