// Error handlers that throw, through the library's frames. The window must stay usable.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include "require.h"

template <typename Handle> static void raise(Handle *, int *code, ...) { throw *code; }

template <typename Call> static int thrown_by(Call call) {
    int error_class = MPI_SUCCESS;
    try {
        call();
    } catch (int code) {
        MPI_Error_class(code, &error_class);
    }
    return error_class;
}

int main() {
    int *cell;
    MPI_Win win, never;
    MPI_Errhandler for_windows, for_communicators;
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_allocate(sizeof *cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &cell, &win);
    MPI_Win_create_errhandler(raise<MPI_Win>, &for_windows);
    MPI_Win_set_errhandler(win, for_windows);
    MPI_Comm_create_errhandler(raise<MPI_Comm>, &for_communicators);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, for_communicators);

    REQUIRE(thrown_by([&] { MPI_Win_create(cell, -1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &never); }) == MPI_ERR_SIZE);
    REQUIRE(thrown_by([&] { MPI_Win_unlock(0, win); }) == MPI_ERR_RMA_SYNC);
    MPI_Win_fence(0, win);
    REQUIRE(thrown_by([&] { MPI_Put(&rank, 1, MPI_INT, 99, 0, 1, MPI_INT, win); }) == MPI_ERR_RANK);
    REQUIRE(thrown_by([&] { MPI_Put(&rank, 1, MPI_INT, 0, 9, 1, MPI_INT, win); }) == MPI_ERR_RMA_RANGE);
    MPI_Put(&rank, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    REQUIRE(*cell == 1 - rank);

    MPI_Win_free(&win);
    MPI_Errhandler_free(&for_windows), MPI_Errhandler_free(&for_communicators);
    MPI_Finalize();
    if (rank == 0) puts("Test passed");
}
