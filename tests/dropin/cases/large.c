/* The large-count forms, and transfers whose sizes do not fit 32 bits. */
#include "harness.h"

#if MPI_VERSION >= 4
FLAVOURED(communication_calls) {
    long *mine = w->base, value = 5, got[8] = {0};
    MPI_Aint to[8];
    MPI_Request requests[4];
    EACH (i, 8) mine[i] = 100 * rank + i, to[i] = at(w, right, 8 * i);
    begin(w, LOCK_SHARED);
    MPI_Put_c(&value, 1, MPI_LONG, right, to[0], 1, MPI_LONG, w->win);
    MPI_Get_c(&got[1], 1, MPI_LONG, right, to[1], 1, MPI_LONG, w->win);
    MPI_Accumulate_c(&value, 1, MPI_LONG, right, to[2], 1, MPI_LONG, MPI_SUM, w->win);
    MPI_Get_accumulate_c(&value, 1, MPI_LONG, &got[3], 1, MPI_LONG, right, to[3], 1, MPI_LONG, MPI_SUM, w->win);
    MPI_Rput_c(&value, 1, MPI_LONG, right, to[4], 1, MPI_LONG, w->win, &requests[0]);
    MPI_Rget_c(&got[5], 1, MPI_LONG, right, to[5], 1, MPI_LONG, w->win, &requests[1]);
    MPI_Raccumulate_c(&value, 1, MPI_LONG, right, to[6], 1, MPI_LONG, MPI_SUM, w->win, &requests[2]);
    MPI_Rget_accumulate_c(&value, 1, MPI_LONG, &got[7], 1, MPI_LONG, right, to[7], 1, MPI_LONG, MPI_SUM, w->win,
                          &requests[3]);
    EACH (i, 4) finish(&requests[i]);
    MPI_Win_set_errhandler(w->win, MPI_ERRORS_RETURN);
    /* Cut to 32 bits, this count would fit. */
    MPI_Count huge = (1LL << 32) + 1;
    FAILS(MPI_Put_c(&value, huge, MPI_BYTE, right, to[0], huge, MPI_BYTE, w->win), MPI_ERR_RMA_RANGE);
    end(w, LOCK_SHARED);
    EACH (i, 8) {
        EQUAL(got[i], i % 2 ? 100 * right + i : 0);
        EQUAL(mine[i], (i % 4 ? 100 * rank + i : 0) + (i % 4 == 1 ? 0 : 5));
    }
}

CASE(constructors) {
    EACH (form, several_nodes() ? 2 : 3) {
        long own[2], *base = own, value = rank, *theirs;
        MPI_Win win;
        if (form == 0) MPI_Win_create_c(own, 16, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        if (form == 1) MPI_Win_allocate_c(16, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
        if (form == 2) MPI_Win_allocate_shared_c(16, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
        CHECK(*window_info(win, "osc_transport"));
        MPI_Win_fence(0, win);
        MPI_Put(&value, 1, MPI_LONG, right, 1, 1, MPI_LONG, win);
        MPI_Win_fence(0, win);
        EQUAL(base[1], left);
        if (form == 2) {
            MPI_Aint size, unit;
            MPI_Win_shared_query_c(win, right, &size, &unit, &theirs);
            CHECK(size == 16 && unit == 8 && theirs[1] == rank);
        }
        MPI_Win_free(&win);
    }
}

CASE(datatypes) {
    enum { TYPES = 10 };
    const MPI_Count lengths[] = {1, 1}, elements[] = {0, 2}, bytes[] = {0, 8};
    const MPI_Count sizes[] = {2, 2}, subsizes[] = {2, 1}, starts[] = {0, 0}, four = 4;
    const MPI_Datatype ints[] = {MPI_INT, MPI_INT};
    const int cyclic = MPI_DISTRIBUTE_CYCLIC, one = 1, two = 2;
    /* Each selects ints 0 and 2; the last does so with a count of two. */
    MPI_Datatype types[TYPES];
    MPI_Type_vector_c(2, 1, 2, MPI_INT, &types[0]);
    MPI_Type_create_hvector_c(2, 1, 8, MPI_INT, &types[1]);
    MPI_Type_indexed_c(2, lengths, elements, MPI_INT, &types[2]);
    MPI_Type_create_hindexed_c(2, lengths, bytes, MPI_INT, &types[3]);
    MPI_Type_create_indexed_block_c(2, 1, elements, MPI_INT, &types[4]);
    MPI_Type_create_hindexed_block_c(2, 1, bytes, MPI_INT, &types[5]);
    MPI_Type_create_struct_c(2, lengths, bytes, ints, &types[6]);
    MPI_Type_create_subarray_c(2, sizes, subsizes, starts, MPI_ORDER_C, MPI_INT, &types[7]);
    MPI_Type_create_darray_c(2, 0, 1, &four, &cyclic, &one, &two, MPI_ORDER_C, MPI_INT, &types[8]);
    MPI_Type_create_resized_c(MPI_INT, 0, 8, &types[9]);
    struct window w = open_window(ALLOCATE, 16);
    int *mine = w.base;
    EACH (i, TYPES) {
        doing("(type %d)", i);
        MPI_Datatype whole;
        MPI_Type_contiguous_c(i == TYPES - 1 ? 2 : 1, types[i], &whole);
        MPI_Type_commit(&whole);
        int values[] = {i + 1, i + 2};
        memset(mine, 0, 16);
        begin(&w, FENCE);
        MPI_Put(values, 2, MPI_INT, right, 0, 1, whole, w.win);
        end(&w, FENCE);
        CHECK(mine[0] == i + 1 && mine[1] == 0 && mine[2] == i + 2 && mine[3] == 0);
        MPI_Type_free(&whole);
        MPI_Type_free(&types[i]);
    }
    close_window(&w);
}
#else
CASE(forms) { skip("the host MPI has no large-count calls"); }
#endif

static long available_gib(void) {
    long kib = 0;
    char line[128];
    FILE *file = fopen("/proc/meminfo", "r");
    while (file && fgets(line, sizeof line, file) && sscanf(line, "MemAvailable: %ld", &kib) != 1) continue;
    if (file) fclose(file);
    return kib >> 20;
}

CASE(slow_one_transfer_of_more_than_4_gib) {
    const int count = (1 << 29) + 1000;
    const size_t bytes = 8 * (size_t)count;
    if (total(available_gib() < 11)) {
        skip("it needs 11 GiB of free memory");
        return;
    }
    struct window w = open_window(ALLOCATE, rank == 3 ? bytes : 8);
    char *buffer = zeros(rank == 0 ? bytes : 0);
    if (rank == 0) fill(buffer, bytes, 4);
    MPI_Win_fence(0, w.win);
    if (rank == 0) MPI_Put(buffer, count, MPI_INT64_T, 3, 0, count, MPI_INT64_T, w.win);
    MPI_Win_fence(0, w.win);
    if (rank == 3) CHECK(is_filled(w.base, bytes, 4));
    if (rank == 0) {
        memset(buffer, 0, bytes);
        MPI_Get(buffer, count, MPI_INT64_T, 3, 0, count, MPI_INT64_T, w.win);
    }
    MPI_Win_fence(0, w.win);
    if (rank == 0) CHECK(is_filled(buffer, bytes, 4));
    free(buffer);
    close_window(&w);
}
