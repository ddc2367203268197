// Built with -mtls-dialect=gnu2, so the arguments stay in their registers while the loader allocates.

thread_local char scratch[600 << 10];

extern "C" double weigh(double a, double b, double c, double d, double e, double f) {
    ++scratch[0];
    asm volatile("" : "+x"(a), "+x"(b), "+x"(c), "+x"(d), "+x"(e), "+x"(f) : : "memory");
    return c + 10 * d + 100 * e + 1000 * f;
}
