/* Usage: mpi_job healthy|only_communicates|diverges|stays_away. Rank 1 is the odd one. */
#include <mpi.h>
#include <string.h>
#include <unistd.h>

__attribute__((noinline)) static void average_gradients(void) {
    float gradient = 1;
    MPI_Allreduce(MPI_IN_PLACE, &gradient, 1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

__attribute__((noinline)) static void save_on_one_rank(void) { MPI_Barrier(MPI_COMM_WORLD); }

__attribute__((noinline)) static void wait_for_a_batch(void) { pause(); }

int main(int count, char** arguments) {
    int rank = 0;
    alarm(300);
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const long steps = strcmp(arguments[1], "only_communicates") == 0 ? 1L << 60 : 5;
    for (long step = 0; step < steps; ++step) {
        average_gradients();
        if (rank == 1 && step == 2 && strcmp(arguments[1], "diverges") == 0) save_on_one_rank();
        if (rank == 1 && step == 2 && strcmp(arguments[1], "stays_away") == 0) wait_for_a_batch();
    }
    MPI_Finalize();
    return 0;
}
