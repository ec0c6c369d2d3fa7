/* Attaching and detaching. */
#include "harness.h"

#include <sys/mman.h>

static MPI_Win dynamic_window(void) {
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    return win;
}

static MPI_Aint address_of(const void *memory) {
    MPI_Aint address;
    MPI_Get_address(memory, &address);
    return address;
}

/* The address that the right neighbour passes. */
static MPI_Aint exchange(const void *memory) {
    MPI_Aint mine = address_of(memory), theirs = 0;
    MPI_Request request;
    MPI_Irecv(&theirs, 1, MPI_AINT, right, 0, MPI_COMM_WORLD, &request);
    MPI_Send(&mine, 1, MPI_AINT, left, 0, MPI_COMM_WORLD);
    finish(&request);
    return theirs;
}

static long get(MPI_Win win, int target, MPI_Aint address) {
    long value = -1;
    OK(MPI_Get(&value, 1, MPI_LONG, target, address, 1, MPI_LONG, win));
    OK(MPI_Win_flush(target, win));
    return value;
}

/* An origin may learn that memory is not attached only when the operation completes. */
static int put_and_flush(MPI_Win win, MPI_Aint address, int count) {
    static const long values[] = {-1, -1};
    int early = MPI_Put(values, count, MPI_LONG, right, address, count, MPI_LONG, win),
        late = MPI_Win_flush(right, win);
    return early == MPI_SUCCESS ? late : early;
}

CASE(stack_and_static_variables) {
    static long global;
    long local = 30 + rank;
    global = 40 + rank;
    MPI_Win win = dynamic_window();
    MPI_Win_attach(win, &local, sizeof local);
    MPI_Win_attach(win, &global, sizeof global);
    MPI_Win_lock_all(0, win);
    EQUAL(get(win, rank, address_of(&local)), 30 + rank);
    EQUAL(get(win, right, exchange(&local)), 30 + right);
    EQUAL(get(win, right, exchange(&global)), 40 + right);
    MPI_Win_unlock_all(win);
    /* Freeing the window detaches them. */
    MPI_Win_free(&win);
}

CASE(attach_and_detach_while_a_peer_reads_another_region) {
    long steady = 60 + rank, others[8];
    MPI_Win win = dynamic_window();
    MPI_Win_attach(win, &steady, sizeof steady);
    MPI_Aint theirs = exchange(&steady);
    MPI_Win_lock_all(0, win);
    EACH (round, 100) {
        EACH (i, 8) MPI_Win_attach(win, &others[i], sizeof(long));
        EQUAL(get(win, right, theirs), 60 + right);
        EACH (i, 8) MPI_Win_detach(win, &others[i]);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

static void many_regions(int count) {
    long *memory = zeros(2 * count * sizeof(long));
    MPI_Win win = dynamic_window();
    EACH (i, count) memory[2 * i] = i, MPI_Win_attach(win, &memory[2 * i], sizeof(long));
    MPI_Aint theirs = exchange(memory);
    MPI_Win_lock_all(0, win);
    for (int i = count - 1; i >= 0; i -= count / 100) EQUAL(get(win, right, theirs + 16 * i), i);
    MPI_Win_unlock_all(win);
    barrier();
    EACH (i, count) MPI_Win_detach(win, &memory[2 * i]);
    MPI_Win_free(&win);
    free(memory);
}

CASE(two_thousand_regions) { many_regions(2000); }

CASE(slow_a_hundred_thousand_regions) { many_regions(100000); }

CASE(one_access_spans_regions) {
    long memory[6] = {0}, values[] = {1, 2, 3, 4}, old[2] = {0};
    MPI_Win win = dynamic_window();
    MPI_Win_attach(win, &memory[2], 16);
    MPI_Win_attach(win, &memory[0], 16);
    MPI_Win_attach(win, &memory[5], 8);
    MPI_Aint theirs = exchange(memory);
    /* Absolute addresses in the target type, with a gap that is not attached. */
    MPI_Datatype scattered;
    MPI_Type_create_hindexed_block(2, 1, (MPI_Aint[]){MPI_Aint_add(theirs, 40), theirs}, MPI_LONG, &scattered);
    MPI_Type_commit(&scattered);
    MPI_Win_fence(0, win);
    MPI_Put(values, 4, MPI_LONG, right, theirs, 4, MPI_LONG, win);
    MPI_Win_fence(0, win);
    MPI_Accumulate(values, 2, MPI_LONG, right, theirs + 8, 2, MPI_LONG, MPI_SUM, win);
    MPI_Get_accumulate(values, 2, MPI_LONG, old, 2, MPI_LONG, right, 0, 1, scattered, MPI_SUM, win);
    MPI_Win_fence(0, win);
    EACH (i, 6) EQUAL(memory[i], ((long[]){3, 3, 5, 4, 0, 1})[i]);
    CHECK(old[0] == 0 && old[1] == 1);
    MPI_Type_free(&scattered);
    MPI_Win_free(&win);
}

CASE(misuse_changes_nothing) {
    long memory[4] = {10, 11, 12, 13};
    MPI_Win win = dynamic_window();
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    OK(MPI_Win_attach(win, &memory[1], 16));
    FAILS(MPI_Win_attach(win, &memory[0], 9), MPI_ERR_RMA_ATTACH);
    FAILS(MPI_Win_attach(win, &memory[1], 16), MPI_ERR_RMA_ATTACH);
    FAILS(MPI_Win_attach(win, &memory[2], 16), MPI_ERR_RMA_ATTACH);
    FAILS(MPI_Win_attach(win, &memory[3], -1), MPI_ERR_SIZE);
    FAILS(MPI_Win_detach(win, &memory[0]), MPI_ERR_RMA_ATTACH);
    FAILS(MPI_Win_detach(win, &memory[2]), MPI_ERR_RMA_ATTACH);
    MPI_Aint theirs = exchange(memory);
    MPI_Win_lock_all(0, win);
    FAILS(put_and_flush(win, theirs, 1), MPI_ERR_RMA_RANGE);
    FAILS(put_and_flush(win, theirs + 16, 2), MPI_ERR_RMA_RANGE);
    EQUAL(get(win, right, theirs + 8), 11);
    barrier();
    OK(MPI_Win_detach(win, &memory[1]));
    barrier();
    FAILS(put_and_flush(win, theirs + 8, 1), MPI_ERR_RMA_RANGE);
    OK(MPI_Win_unlock_all(win));
    OK(MPI_Win_free(&win));
    EACH (i, 4) EQUAL(memory[i], 10 + i);
}

CASE(an_empty_region) {
    long value = 0;
    MPI_Win win = dynamic_window();
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    OK(MPI_Win_attach(win, &value, 0));
    OK(MPI_Win_detach(win, &value));
    OK(MPI_Win_free(&win));
}

CASE(new_pages_at_an_old_address) {
    enum { BYTES = 1 << 18 };
    char *pages = NULL, *got = zeros(BYTES);
    MPI_Win win = dynamic_window();
    MPI_Win_lock_all(0, win);
    EACH (round, 5) {
        pages =
            mmap(pages, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (pages ? MAP_FIXED : 0), -1, 0);
        fill(pages, BYTES, 10 * round + rank);
        MPI_Win_attach(win, pages, BYTES);
        MPI_Get(got, BYTES, MPI_BYTE, right, exchange(pages), BYTES, MPI_BYTE, win);
        MPI_Win_flush(right, win);
        CHECK(is_filled(got, BYTES, 10 * round + right));
        barrier();
        MPI_Win_detach(win, pages);
        CHECK(is_filled(pages, BYTES, 10 * round + rank));
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    munmap(pages, BYTES), free(got);
}

/* Every rank appends to one list, and finds each new element by following the links. */
CASE(a_linked_list_grows_inside_an_epoch) {
    enum { APPENDS = 10 };
    /* A link is an address times RANKS plus a rank, so that one swap publishes both. */
    long *nodes[APPENDS + 1], link = 0, none = 0, length = 0;
    MPI_Win win = dynamic_window();
    MPI_Win_lock_all(0, win);
    EACH (i, APPENDS + 1) {
        MPI_Alloc_mem(sizeof(long), MPI_INFO_NULL, &nodes[i]);
        *nodes[i] = 0;
        MPI_Win_attach(win, nodes[i], sizeof(long));
        long mine = address_of(nodes[i]) * RANKS + rank, next = 1;
        if (i == 0) link = total(rank == 0 ? mine : 0);
        for (; i > 0 && next; link = next ? next : mine, length++) {
            MPI_Compare_and_swap(&mine, &none, &next, MPI_LONG, link % RANKS, link / RANKS, win);
            MPI_Win_flush(link % RANKS, win);
        }
    }
    barrier();
    while ((link = get(win, link % RANKS, link / RANKS)) > 0) length++;
    EQUAL(length, APPENDS * RANKS);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    EACH (i, APPENDS + 1) MPI_Free_mem(nodes[i]);
}
