/* Preloaded behind the drop-in library, this stands in for the host's RMA: a call that falls through ends the job. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static void trip(const char *call) {
    fprintf(stderr, "tripwire: %s reached the host MPI\n", call);
    _exit(86);
}

/* The assembler names keep clear of the prototypes in mpi.h. */
#define SYMBOL(name)                                                                                                   \
    void wire_##name(void) __asm__(#name);                                                                             \
    void wire_##name(void) { trip(#name); }
#define WIRE(name) SYMBOL(MPI_##name) SYMBOL(PMPI_##name)

/* mpi4py calls the large-count forms if anything defines them. */
#if MPI_VERSION >= 4
#define WIRES(name) WIRE(name) WIRE(name##_c)
#else
#define WIRES(name) WIRE(name)
#endif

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
