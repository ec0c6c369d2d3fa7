/* Breaches of MPI's rules that hosts let pass, on two ranks. usage: lapses list | all | handled | NAME
 *
 * `all` commits each twice and checks its meaning. `handled` expects an error from each, with MPI_ERRORS_RETURN. */

#include "require.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum { CELLS = 8 };

static int other;
static bool handled;
static const long one = 1;

/* A refused breach ends its scenario there, and leaves the window behind. */
#define LAPSE(call, want)                                                                                              \
    do {                                                                                                               \
        int class;                                                                                                     \
        MPI_Error_class(call, &class);                                                                                 \
        REQUIRE(class == (handled ? want : MPI_SUCCESS));                                                              \
        if (handled) return;                                                                                           \
    } while (0)

static MPI_Win win;
static volatile long *cells;

static void set_handler(void) {
    if (handled) MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Barrier(MPI_COMM_WORLD);
}

/* Over private memory, which on a node too is reached by messages. */
static void create(void) {
    REQUIRE((cells = calloc(CELLS, sizeof(long))) != NULL);
    MPI_Win_create((void *)cells, CELLS * sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    set_handler();
}

static void create_dynamic(void) {
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    set_handler();
}

static int add_one(MPI_Aint cell) { return MPI_Accumulate(&one, 1, MPI_LONG, other, cell, 1, MPI_LONG, MPI_SUM, win); }

/* The other rank's operations have been completed, with no further call on the window. */
static void expect_cell(int cell, long want) {
    MPI_Barrier(MPI_COMM_WORLD);
    REQUIRE(cells[cell] == want);
    MPI_Barrier(MPI_COMM_WORLD);
}

static MPI_Aint others_address(const volatile void *mine) {
    MPI_Aint own = (MPI_Aint)mine, both[2];
    MPI_Allgather(&own, 1, MPI_AINT, both, 1, MPI_AINT, MPI_COMM_WORLD);
    return both[other];
}

static MPI_Group other_group(void) {
    MPI_Group all, group;
    MPI_Win_get_group(win, &all);
    MPI_Group_incl(all, 1, &other, &group);
    return group;
}

static void operation_in_no_epoch(void) {
    long got = 0;
    create();
    LAPSE(MPI_Put(&one, 1, MPI_LONG, other, 0, 1, MPI_LONG, win), MPI_ERR_RMA_SYNC);
    add_one(0);
    MPI_Get(&got, 1, MPI_LONG, other, 0, 1, MPI_LONG, win);
    REQUIRE(got == 2);
    MPI_Compare_and_swap(&(long){7}, &(long){2}, &got, MPI_LONG, other, 0, win);
    MPI_Fetch_and_op(&one, &got, MPI_LONG, other, 0, MPI_SUM, win);
    REQUIRE(got == 7);
    expect_cell(0, 8);
}

static void operation_on_an_unlocked_rank(void) {
    create();
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    LAPSE(add_one(0), MPI_ERR_RMA_SYNC);
    MPI_Win_unlock(rank, win);
    expect_cell(0, 1);
}

static void operation_after_the_last_fence(void) {
    create();
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    LAPSE(add_one(0), MPI_ERR_RMA_SYNC);
    expect_cell(0, 1);
}

static void flush_in_a_fence(void) {
    long got = 0;
    create();
    MPI_Win_fence(0, win);
    add_one(0);
    LAPSE(MPI_Win_flush(other, win), MPI_ERR_RMA_SYNC);
    expect_cell(0, 1);
    add_one(0);
    MPI_Win_flush_all(win);
    expect_cell(0, 2);
    MPI_Get(&got, 1, MPI_LONG, other, 0, 1, MPI_LONG, win);
    MPI_Win_flush_local(other, win);
    REQUIRE(got == 2);
    MPI_Fetch_and_op(&one, &got, MPI_LONG, other, 1, MPI_SUM, win);
    MPI_Win_flush_local_all(win);
    REQUIRE(got == 0);
    MPI_Win_fence(0, win);
}

static void flush_in_no_epoch(void) {
    create();
    LAPSE(MPI_Win_flush_all(win), MPI_ERR_RMA_SYNC);
    MPI_Win_flush(other, win), MPI_Win_flush_local(other, win), MPI_Win_flush_local_all(win);
}

static void close_of_no_epoch(void) {
    create();
    LAPSE(MPI_Win_unlock(other, win), MPI_ERR_RMA_SYNC);
    MPI_Win_unlock_all(win);
    /* Neither has released a lock that was not held. */
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, other, 0, win);
    add_one(0);
    MPI_Win_unlock(other, win);
    expect_cell(0, 1);
}

static void fence_in_lock_all(void) {
    create();
    MPI_Win_lock_all(0, win);
    add_one(0);
    LAPSE(MPI_Win_fence(0, win), MPI_ERR_RMA_SYNC);
    REQUIRE(cells[0] == 1);
    add_one(1);
    MPI_Win_unlock_all(win);
    expect_cell(1, 1);
}

static void fence_in_a_lock(void) {
    create();
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, other, 0, win);
    add_one(0);
    LAPSE(MPI_Win_fence(0, win), MPI_ERR_RMA_SYNC);
    REQUIRE(cells[0] == 1);
    MPI_Win_unlock(other, win);
}

static void lock_in_a_fence(void) {
    create();
    MPI_Win_fence(0, win);
    add_one(0);
    LAPSE(MPI_Win_lock(MPI_LOCK_SHARED, other, 0, win), MPI_ERR_RMA_SYNC);
    expect_cell(0, 1);
    MPI_Win_unlock(other, win);
}

static void lock_in_lock_all(void) {
    create();
    MPI_Win_lock_all(0, win);
    LAPSE(MPI_Win_lock(MPI_LOCK_SHARED, other, 0, win), MPI_ERR_RMA_SYNC);
    add_one(0);
    MPI_Win_unlock(other, win);
    expect_cell(0, 1);
    add_one(0);
    MPI_Win_unlock_all(win);
    expect_cell(0, 2);
}

static void free_with_the_last_add_open(void) {
    add_one(0);
    LAPSE(MPI_Win_free(&win), MPI_ERR_RMA_SYNC);
    REQUIRE(win == MPI_WIN_NULL && cells[0] == 1);
}

static void free_in_lock_all(void) { create(), MPI_Win_lock_all(0, win), free_with_the_last_add_open(); }

static void free_in_a_lock(void) {
    create();
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, other, 0, win);
    free_with_the_last_add_open();
}

static void free_in_a_start(void) {
    create();
    MPI_Win_post(other_group(), 0, win), MPI_Win_start(other_group(), 0, win);
    free_with_the_last_add_open();
}

static void assertion_of_another_call(void) {
    create();
    LAPSE(MPI_Win_lock_all(MPI_MODE_NOPRECEDE, win), MPI_ERR_ASSERT);
    add_one(0);
    MPI_Win_unlock_all(win);
    expect_cell(0, 1);
}

static void arithmetic_on_bytes(void) {
    const unsigned char operand[2] = {200, 3};
    create();
    MPI_Win_lock_all(0, win);
    LAPSE(MPI_Accumulate(operand, 2, MPI_BYTE, other, 0, 2, MPI_BYTE, MPI_SUM, win), MPI_ERR_OP);
    MPI_Accumulate(operand, 2, MPI_BYTE, other, 0, 2, MPI_BYTE, MPI_SUM, win);
    MPI_Accumulate(operand, 2, MPI_BYTE, other, 1, 2, MPI_BYTE, MPI_MAX, win);
    MPI_Win_unlock_all(win);
    MPI_Barrier(MPI_COMM_WORLD);
    REQUIRE(memcmp((void *)cells, (unsigned char[]){144, 6, 0}, 3) == 0);
    REQUIRE(memcmp((void *)&cells[1], operand, 2) == 0);
}

static void replace_through_a_mixed_struct(void) {
    struct record {
        int id;
        double value;
    } mine = {rank + 1, 2.5}, old = {-1, -1}, there;
    MPI_Datatype type;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, offsetof(struct record, value)},
                           (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &type);
    MPI_Type_commit(&type);
    create();
    MPI_Win_lock_all(0, win);
    LAPSE(MPI_Accumulate(&mine, 1, type, other, 0, 1, type, MPI_REPLACE, win), MPI_ERR_TYPE);
    MPI_Get_accumulate(NULL, 0, MPI_INT, &old, 1, type, other, 0, 1, type, MPI_NO_OP, win);
    MPI_Win_unlock_all(win);
    MPI_Barrier(MPI_COMM_WORLD);
    memcpy(&there, (void *)cells, sizeof there);
    REQUIRE(old.id == rank + 1 && old.value == 2.5 && there.id == other + 1 && there.value == 2.5);
}

static void sum_of_signed_into_unsigned(void) {
    create();
    MPI_Win_lock_all(0, win);
    LAPSE(MPI_Accumulate(&one, 1, MPI_LONG, other, 0, 1, MPI_UNSIGNED_LONG, MPI_SUM, win), MPI_ERR_TYPE);
    MPI_Win_unlock_all(win);
    expect_cell(0, 1);
}

static void swap_of_a_double(void) {
    double old = -1;
    create();
    MPI_Win_lock_all(0, win);
    LAPSE(MPI_Compare_and_swap(&(double){1.5}, &(double){0}, &old, MPI_DOUBLE, other, 0, win), MPI_ERR_TYPE);
    MPI_Compare_and_swap(&(double){9}, &(double){2}, &old, MPI_DOUBLE, other, 0, win);
    MPI_Win_unlock_all(win);
    REQUIRE(old == 1.5);
}

static void unit_of_zero(void) {
    REQUIRE((cells = calloc(CELLS, sizeof(long))) != NULL);
    LAPSE(MPI_Win_create((void *)cells, CELLS * sizeof(long), 0, MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_ERR_DISP);
    MPI_Win_fence(0, win);
    add_one(0), add_one(3);
    MPI_Win_fence(0, win);
    expect_cell(0, 2);
}

static void access_into_the_next_part(void) {
    long both[2] = {0};
    MPI_Win_allocate_shared(sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &cells, &win);
    *cells = 10 + rank;
    set_handler();
    MPI_Win_lock_all(0, win);
    LAPSE(MPI_Get(both, 2, MPI_LONG, 0, 0, 2, MPI_LONG, win), MPI_ERR_RMA_RANGE);
    MPI_Win_flush(0, win);
    REQUIRE(both[0] == 10 && both[1] == 11);
    MPI_Barrier(MPI_COMM_WORLD);
    /* Through rank 0's part, and through rank 1's own: still atomic. */
    for (int i = 0; i < 10000; i++) MPI_Accumulate(&one, 1, MPI_LONG, rank, other, 1, MPI_LONG, MPI_SUM, win);
    MPI_Win_unlock_all(win);
    expect_cell(0, rank ? 20011 : 10);
}

/* Every kind of operation, at an address that the other rank has only told. */
static void use_address(MPI_Aint there) {
    static long large[1 << 16], back[1 << 16];
    long got = -1;
    MPI_Aint large_there = others_address(large);
    memset(large, 0, sizeof large), memset(back, 1, sizeof back);
    MPI_Barrier(MPI_COMM_WORLD);
    add_one(there);
    MPI_Compare_and_swap(&(long){7}, &(long){2}, &got, MPI_LONG, other, there, win);
    MPI_Put(back, 1 << 16, MPI_LONG, other, large_there, 1 << 16, MPI_LONG, win);
    MPI_Win_flush(other, win);
    REQUIRE(got == 2);
    memset(back, 0, sizeof back);
    MPI_Get(back, 1 << 16, MPI_LONG, other, large_there, 1 << 16, MPI_LONG, win);
    MPI_Win_unlock_all(win);
    expect_cell(0, 7);
    REQUIRE(large[0] == 0x0101010101010101 && memcmp(large, back, sizeof back) == 0);
}

static void window_over_the_address_space(void) {
    REQUIRE((cells = calloc(CELLS, sizeof(long))) != NULL);
    LAPSE(MPI_Win_create(MPI_BOTTOM, PTRDIFF_MAX, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_ERR_ARG);
    MPI_Aint there = others_address(cells);
    MPI_Win_lock_all(0, win);
    MPI_Put(&one, 1, MPI_LONG, other, there, 1, MPI_LONG, win);
    use_address(there);
}

static void attached_twice(void) {
    REQUIRE((cells = calloc(CELLS, sizeof(long))) != NULL);
    create_dynamic();
    MPI_Win_attach(win, (void *)&cells[2], 2 * sizeof(long));
    LAPSE(MPI_Win_attach(win, (void *)&cells[2], 2 * sizeof(long)), MPI_ERR_RMA_ATTACH);
    MPI_Win_attach(win, (void *)cells, CELLS * sizeof(long));
    MPI_Win_detach(win, (void *)&cells[2]), MPI_Win_detach(win, (void *)&cells[2]);
    /* With errors returned, only what is still attached can be reached. */
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Aint there = others_address(cells);
    MPI_Win_lock_all(0, win);
    for (int cell = 0; cell < CELLS; cell++) REQUIRE(add_one(there + cell * sizeof(long)) == MPI_SUCCESS);
    REQUIRE(MPI_Win_unlock_all(win) == MPI_SUCCESS);
    for (int cell = 0; cell < CELLS; cell++) expect_cell(cell, 1);
    REQUIRE(MPI_Win_detach(win, (void *)cells) == MPI_SUCCESS);
    REQUIRE(MPI_Win_detach(win, (void *)&cells[2]) != MPI_SUCCESS);
    REQUIRE(MPI_Win_attach(win, (void *)cells, CELLS * sizeof(long)) == MPI_SUCCESS);
}

static void detach_of_an_unknown_address(void) {
    create_dynamic();
    LAPSE(MPI_Win_detach(win, &one), MPI_ERR_RMA_ATTACH);
}

static int put_and_flush(MPI_Aint there) {
    int code = MPI_Put(&one, 1, MPI_LONG, other, there, 1, MPI_LONG, win);
    return code == MPI_SUCCESS ? MPI_Win_flush(other, win) : code;
}

static void never_attached(void) {
    REQUIRE((cells = calloc(CELLS, sizeof(long))) != NULL);
    create_dynamic();
    MPI_Aint there = others_address(cells);
    MPI_Win_lock_all(0, win);
    LAPSE(put_and_flush(there), MPI_ERR_RMA_RANGE);
    use_address(there);
}

/* These end the job with an error, where a host would crash. */

static void touch_a_page(int protection, int operation) {
    long got;
    create_dynamic();
    MPI_Aint there = others_address(mmap(NULL, 4096, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    MPI_Win_lock_all(0, win);
    if (rank == 0 && operation == 0) put_and_flush(there);
    if (rank == 0 && operation == 1) MPI_Get(&got, 1, MPI_LONG, other, there, 1, MPI_LONG, win);
    if (rank == 0 && operation == 2) add_one(there);
    MPI_Win_unlock_all(win);
}

static void bad_put(void) { touch_a_page(PROT_READ, 0); }
static void bad_get(void) { touch_a_page(PROT_NONE, 1); }
static void bad_sum(void) { touch_a_page(PROT_READ, 2); }

/* The end of an epoch need not wait for its target, unless that may refuse a put. */
static void put_to_a_page_in_an_epoch(void) {
    MPI_Group world, partner;
    MPI_Aint there = others_address(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &other, &partner);
    if (rank == 0) {
        MPI_Win_start(partner, 0, win);
        MPI_Put(&one, 1, MPI_LONG, other, there, 1, MPI_LONG, win);
        MPI_Win_complete(win);
    } else {
        MPI_Win_post(partner, 0, win), MPI_Win_wait(win);
    }
}

static void bad_epoch(void) { create_dynamic(), put_to_a_page_in_an_epoch(); }

static void bad_epoch_over_the_address_space(void) {
    MPI_Win_create(MPI_BOTTOM, rank == 0 ? 0 : PTRDIFF_MAX, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    put_to_a_page_in_an_epoch();
}

#define ROW(name) {#name, name}

static const struct scenario lapses[] = {
    ROW(operation_in_no_epoch),
    ROW(operation_on_an_unlocked_rank),
    ROW(operation_after_the_last_fence),
    ROW(flush_in_a_fence),
    ROW(flush_in_no_epoch),
    ROW(close_of_no_epoch),
    ROW(fence_in_lock_all),
    ROW(fence_in_a_lock),
    ROW(lock_in_a_fence),
    ROW(lock_in_lock_all),
    ROW(free_in_lock_all),
    ROW(free_in_a_lock),
    ROW(free_in_a_start),
    ROW(assertion_of_another_call),
    ROW(arithmetic_on_bytes),
    ROW(replace_through_a_mixed_struct),
    ROW(sum_of_signed_into_unsigned),
    ROW(swap_of_a_double),
    ROW(unit_of_zero),
    ROW(access_into_the_next_part),
    ROW(window_over_the_address_space),
    ROW(attached_twice),
    ROW(detach_of_an_unknown_address),
    ROW(never_attached),
    {0},
};

static const struct scenario bad_addresses[] = {
    ROW(bad_put), ROW(bad_get), ROW(bad_sum), ROW(bad_epoch), ROW(bad_epoch_over_the_address_space), {0},
};

static int run(const struct scenario *table, const char *name) {
    int ran = 0;
    for (; table->name; table++) {
        if (name && strcmp(name, table->name) != 0) continue;
        win = MPI_WIN_NULL, ran++;
        table->run();
        if (win != MPI_WIN_NULL && !handled) MPI_Win_free(&win);
    }
    return ran;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    if (strcmp(argv[1], "list") == 0) {
        for (const struct scenario *lapse = lapses; lapse->name; lapse++) puts(lapse->name);
        return 0;
    }
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    other = 1 - rank;
    handled = strcmp(argv[1], "handled") == 0;
    if (handled) MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (handled || strcmp(argv[1], "all") == 0)
        REQUIRE(run(lapses, NULL) && run(lapses, NULL));
    else
        REQUIRE(run(lapses, argv[1]) || run(bad_addresses, argv[1]));
    /* A rank that finalizes with an epoch open is lost to the other, which may still be in the last scenario. */
    if (handled) MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    if (rank == 0) puts("Test passed");
    return 0;
}
