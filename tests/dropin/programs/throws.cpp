// Error handlers that throw, through the library's frames. The window must stay usable.
// With an argument, the ranks are on the network.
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

// Rank 0 fetches from an address that rank 1 detaches before it grants the lock. Only the wait can tell.
static void refused_request(MPI_Errhandler handler) {
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, handler);
    int cell = 0;
    MPI_Aint address;
    MPI_Win_attach(win, &cell, sizeof cell);
    MPI_Get_address(&cell, &address);
    if (rank == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    MPI_Bcast(&address, 1, MPI_AINT, 1, MPI_COMM_WORLD);
    if (rank == 0) {
        int got;
        MPI_Request request;
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
        MPI_Rget(&got, 1, MPI_INT, 1, address, 1, MPI_INT, win, &request);
        MPI_Barrier(MPI_COMM_WORLD);
        REQUIRE(thrown_by([&] { MPI_Waitall(1, &request, MPI_STATUSES_IGNORE); }) == MPI_ERR_RMA_RANGE);
        REQUIRE(request == MPI_REQUEST_NULL);
    } else {
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_detach(win, &cell);
    }
    MPI_Win_unlock(1, win);
    MPI_Win_free(&win);
}

int main(int argc, char **) {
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

    if (argc > 1) refused_request(for_windows);

    MPI_Win_free(&win);
    MPI_Errhandler_free(&for_windows), MPI_Errhandler_free(&for_communicators);
    MPI_Finalize();
    if (rank == 0) puts("Test passed");
}
