/* Memory that is freed and allocated again, or cannot be pinned. These can fail only where a registration cache keeps
 * pages pinned, the library's or the host's, as in `tests/run verbs`. */
#include "harness.h"

#include <sys/mman.h>

/* The cases use the first BYTES of blocks that are so LARGE that their pages go back as soon as they are freed. */
enum { BYTES = 1 << 20, LARGE = 257 << 20, ROUNDS = 3 };

static void put_around(const struct window *w, const void *origin) {
    MPI_Win_fence(0, w->win);
    MPI_Put(origin, BYTES, MPI_BYTE, right, at(w, right, 0), BYTES, MPI_BYTE, w->win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
}

static void send_around(const void *out, void *in) {
    MPI_Sendrecv(out, BYTES, MPI_BYTE, right, 0, in, BYTES, MPI_BYTE, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

CASE(as_target_and_as_origin) {
    EACH (round, ROUNDS) {
        struct window w = {.flavour = CREATE_ALLOC_MEM};
        char *origin;
        MPI_Alloc_mem(LARGE, MPI_INFO_NULL, &w.base), MPI_Alloc_mem(LARGE, MPI_INFO_NULL, &origin);
        MPI_Win_create(w.base, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
        fill(origin, BYTES, round * RANKS + rank);
        put_around(&w, origin);
        doing("in round %d", round);
        CHECK(is_filled(w.base, BYTES, round * RANKS + left));
        MPI_Free_mem(origin);
        close_window(&w);
    }
}

CASE(in_the_hosts_own_messages) {
    EACH (round, ROUNDS) {
        char *out, *in;
        MPI_Alloc_mem(LARGE, MPI_INFO_NULL, &out), MPI_Alloc_mem(LARGE, MPI_INFO_NULL, &in);
        fill(out, BYTES, round * RANKS + rank);
        send_around(out, in);
        doing("in round %d", round);
        CHECK(is_filled(in, BYTES, round * RANKS + left));
        MPI_Free_mem(out), MPI_Free_mem(in);
    }
}

CASE(a_shared_window_in_the_hosts_own_messages) {
    if (several_nodes()) {
        skip("the ranks are on several nodes");
        return;
    }
    char *in = zeros(BYTES);
    EACH (round, ROUNDS) {
        /* All parts lie in rank 0's memory, so the other ranks do not see them being freed. */
        struct window w = open_window(SHARED, LARGE);
        fill(w.base, BYTES, round * RANKS + rank);
        send_around(w.base, in);
        doing("in round %d", round);
        CHECK(is_filled(in, BYTES, round * RANKS + left));
        close_window(&w);
    }
    free(in);
}

CASE(a_put_from_read_only_memory) {
    struct window w = open_window(ALLOCATE, BYTES);
    char *origin = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fill(origin, BYTES, rank);
    EQUAL(mprotect(origin, BYTES, PROT_READ), 0);
    put_around(&w, origin);
    CHECK(is_filled(w.base, BYTES, left));
    munmap(origin, BYTES);
    close_window(&w);
}
