/* Preloaded behind the drop-in library, this stands in for the host's RMA: a call that falls through ends the job. */
#include <stdio.h>
#include <unistd.h>

static void trip(const char *call) {
    fprintf(stderr, "tripwire: %s reached the host MPI\n", call);
    _exit(86);
}

#define WIRE(name)                                                                                                     \
    void MPI_##name(void) { trip("MPI_" #name); }                                                                      \
    void PMPI_##name(void) { trip("PMPI_" #name); }
#define WIRES(name) WIRE(name) WIRE(name##_c)

WIRES(Put)
WIRES(Get)
WIRES(Accumulate)
WIRES(Get_accumulate)
WIRES(Rput)
WIRES(Rget)
WIRES(Raccumulate)
WIRES(Rget_accumulate)
WIRES(Win_shared_query)
WIRE(Fetch_and_op)
WIRE(Compare_and_swap)
WIRE(Win_attach)
WIRE(Win_detach)
WIRE(Win_fence)
WIRE(Win_post)
WIRE(Win_start)
WIRE(Win_complete)
WIRE(Win_wait)
WIRE(Win_test)
WIRE(Win_lock)
WIRE(Win_unlock)
WIRE(Win_lock_all)
WIRE(Win_unlock_all)
WIRE(Win_flush)
WIRE(Win_flush_all)
WIRE(Win_flush_local)
WIRE(Win_flush_local_all)
WIRE(Win_sync)
