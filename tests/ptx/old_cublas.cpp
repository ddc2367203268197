// Makes the scenarios' old library look like cuBLAS 10, whose first handle has its PTX compiled.
extern "C" void create_handle(void (*compile)());
extern "C" void compile();

extern "C" int cublasCreate_v2(void**) {
    create_handle(compile);
    return 0;
}
