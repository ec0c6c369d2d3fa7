/* Making, querying and freeing windows. */
#include "harness.h"

/* `base` is an input for CREATE, and an output otherwise. */
static MPI_Win make(enum flavour flavour, MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, char **base) {
    MPI_Win win;
    if (flavour == CREATE)
        MPI_Win_create(*base, size, unit, info, comm, &win);
    else if (flavour == ALLOCATE)
        MPI_Win_allocate(size, unit, info, comm, base, &win);
    else
        MPI_Win_allocate_shared(size, unit, info, comm, base, &win);
    return win;
}

static const enum flavour sized[] = {CREATE, ALLOCATE, SHARED};

static int sized_count(void) { return several_nodes() ? 2 : 3; }

static bool can_share(void) {
    if (several_nodes()) skip("the ranks are on several nodes");
    return !several_nodes();
}

CASE(size_and_unit_are_the_targets) {
    EACH (f, sized_count()) {
        char own[64], *base = own, value = 1 + rank;
        int unit = 2 * rank + 1, size = 3 * unit + 1;
        MPI_Win win = make(sized[f], size, unit, MPI_INFO_NULL, MPI_COMM_WORLD, &base);
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        memset(base, 0, size);
        if (sized[f] == ALLOCATE) EQUAL((uintptr_t)base % _Alignof(max_align_t), 0);
        OK(MPI_Win_fence(0, win));
        OK(MPI_Put(&value, 1, MPI_CHAR, right, 3, 1, MPI_CHAR, win));
        FAILS(MPI_Put("ab", 2, MPI_CHAR, right, 3, 2, MPI_CHAR, win), MPI_ERR_RMA_RANGE);
        OK(MPI_Win_fence(0, win));
        EACH (i, size) EQUAL(base[i], i == size - 1 ? 1 + left : 0);
        OK(MPI_Win_free(&win));
    }
}

CASE(empty_on_all_ranks_or_on_all_but_one) {
    EACH (f, sized_count())
        EACH (owners, 2) {
            long own = 0, one = 1;
            char *base = rank < owners ? (char *)&own : NULL;
            MPI_Win win = make(sized[f], rank < owners ? 8 : 0, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &base);
            if (rank < owners) memset(base, 0, 8);
            MPI_Win_fence(0, win);
            MPI_Accumulate(&one, owners, MPI_LONG, 0, 0, owners, MPI_LONG, MPI_SUM, win);
            MPI_Win_fence(0, win);
            if (rank < owners) EQUAL(memcmp(base, &(long){RANKS}, 8), 0);
            MPI_Win_free(&win);
            CHECK(win == MPI_WIN_NULL);
        }
}

CASE(one_rank_only) {
    EACH (f, LENGTH(sized)) {
        char own[4], *base = own;
        MPI_Win win = make(sized[f], 4, 1, MPI_INFO_NULL, MPI_COMM_SELF, &base);
        CHECK(*window_info(win, "osc_transport"));
        base[0] = 'a';
        MPI_Win_fence(0, win);
        MPI_Put("bcd", 3, MPI_CHAR, 0, 1, 3, MPI_CHAR, win);
        MPI_Win_fence(0, win);
        EQUAL(memcmp(base, "abcd", 4), 0);
        MPI_Win_free(&win);
    }
}

static char *query(MPI_Win win, int target, MPI_Aint want_size, int want_unit) {
    MPI_Aint size;
    int unit;
    char *base;
    MPI_Win_shared_query(win, target, &size, &unit, &base);
    EQUAL(size, want_size);
    EQUAL(unit, want_unit);
    return base;
}

CASE(shared_segments_are_contiguous) {
    static const MPI_Aint layouts[][RANKS] = {{64, 0, 64, 0}, {0, 0, 5, 3}, {4097, 1, 7, 100000}};
    EACH (l, can_share() ? LENGTH(layouts) : 0) {
        const MPI_Aint *sizes = layouts[l];
        char *base = NULL;
        MPI_Win win = make(SHARED, sizes[rank], rank + 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base);
        int lowest = sizes[0] ? 0 : 2;
        const char *next = query(win, MPI_PROC_NULL, sizes[lowest], lowest + 1);
        MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
        fill(base, sizes[rank], rank);
        MPI_Win_sync(win), barrier(), MPI_Win_sync(win);
        for (int owner = lowest; owner < RANKS; next += sizes[owner++]) {
            CHECK(query(win, owner, sizes[owner], owner + 1) == next);
            CHECK(owner != rank || base == next);
            CHECK(is_filled(next, sizes[owner], owner));
        }
        MPI_Win_unlock_all(win);
        MPI_Win_free(&win);
    }
}

CASE(shared_segments_may_lie_apart) {
    if (!can_share()) return;
    MPI_Info info = info_of("alloc_shared_noncontig", "true");
    char *base = NULL;
    MPI_Win win = make(SHARED, rank ? 13 : 0, 1, info, MPI_COMM_WORLD, &base);
    CHECK(query(win, MPI_PROC_NULL, 13, 1) == query(win, 1, 13, 1));
    /* Programs tell an empty part by the null base that hosts give it. */
    CHECK(query(win, 0, 0, 1) == NULL && (base == NULL) == (rank == 0));
    MPI_Win_fence(0, win);
    if (right) fill(query(win, right, 13, 1), 13, right);
    MPI_Win_fence(0, win);
    if (rank) CHECK(is_filled(base, 13, rank));
    MPI_Win_free(&win);
    win = make(SHARED, 0, 1, info, MPI_COMM_WORLD, &base);
    query(win, MPI_PROC_NULL, 0, 1);
    MPI_Win_free(&win);
    MPI_Info_free(&info);
}

FLAVOURED(a_query_gives_the_peers_memory_or_nothing) {
    MPI_Aint size = -1;
    int unit, *theirs = NULL;
    *(int *)w->base = 20 + rank;
    settle(w);
    MPI_Win_set_errhandler(w->win, MPI_ERRORS_RETURN);
    int code = MPI_Win_shared_query(w->win, right, &size, &unit, &theirs);
    FAILS(code, w->flavour >= DYNAMIC ? MPI_ERR_RMA_FLAVOR : MPI_SUCCESS);
    if (code != MPI_SUCCESS) return;
    if (strcmp(window_info(w->win, "osc_paths"), "mapped") == 0) EQUAL(size, WINDOW_BYTES);
    if (size) CHECK(size == WINDOW_BYTES && *theirs == 20 + right);
}

CASE(a_minimum_alignment) {
    MPI_Info info = info_of("mpi_minimum_memory_alignment", "4096");
    MPI_Info_set(info, "alloc_shared_noncontig", "true");
    for (int f = 1; f < sized_count(); f++) {
        char *base = NULL;
        MPI_Win win = make(sized[f], 3 + rank, 1, info, MPI_COMM_WORLD, &base);
        EQUAL((uintptr_t)base % 4096, 0);
        MPI_Win_free(&win);
    }
    MPI_Info_free(&info);
}

CASE(sibling_communicators_that_are_freed_before_their_windows) {
    EACH (f, sized_count()) {
        MPI_Comm half;
        MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
        char own, *base = &own, value = rank;
        MPI_Win win = make(sized[f], 1, 1, MPI_INFO_NULL, half, &base);
        MPI_Comm_free(&half);
        EACH (round, 1 + 3 * (rank % 2)) MPI_Win_fence(0, win);
        MPI_Put(&value, 1, MPI_CHAR, 1 - rank / 2, 0, 1, MPI_CHAR, win);
        MPI_Win_fence(0, win);
        EQUAL(*base, rank ^ 2);
        MPI_Win_free(&win);
    }
}

CASE(overlapping_windows) {
    enum { BYTES = 5 * 4096 };
    char *memory = zeros(BYTES), *inner = memory + 5000, got = 0;
    MPI_Win whole = make(CREATE, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory);
    MPI_Win part = make(CREATE, 12000, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &inner);
    MPI_Win_fence(0, whole);
    MPI_Put("x", 1, MPI_CHAR, right, 11000, 1, MPI_CHAR, whole);
    MPI_Win_fence(0, whole);
    MPI_Win_free(&whole);
    MPI_Win_fence(0, part);
    MPI_Get(&got, 1, MPI_CHAR, right, 6000, 1, MPI_CHAR, part);
    MPI_Put("y", 1, MPI_CHAR, right, 6001, 1, MPI_CHAR, part);
    MPI_Win_fence(0, part);
    MPI_Win_free(&part);
    CHECK(got == 'x' && memory[11001] == 'y');
    free(memory);
}

FLAVOURED(a_window_over_part_of_another) {
    char *inner = (char *)w->base + 4099;
    MPI_Win win = make(CREATE, 9000, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &inner);
    MPI_Win_fence(0, win);
    MPI_Put("z", 1, MPI_CHAR, right, 5000, 1, MPI_CHAR, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    char got = 0;
    begin(w, FENCE);
    MPI_Get(&got, 1, MPI_CHAR, right, at(w, right, 9099), 1, MPI_CHAR, w->win);
    end(w, FENCE);
    EQUAL(got, 'z');
}

static void live_windows(int count, MPI_Comm comm) {
    MPI_Win *wins = zeros(count * sizeof(MPI_Win));
    int *cells = zeros(count * sizeof(int)), me, size;
    MPI_Comm_rank(comm, &me), MPI_Comm_size(comm, &size);
    EACH (i, count) MPI_Win_create(&cells[i], sizeof(int), 1, MPI_INFO_NULL, comm, &wins[i]);
    EACH (i, count) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, (me + 1) % size, 0, wins[i]);
        MPI_Put(&i, 1, MPI_INT, (me + 1) % size, 0, 1, MPI_INT, wins[i]);
        MPI_Win_unlock((me + 1) % size, wins[i]);
    }
    EACH (i, count) MPI_Win_free(&wins[i]);
    EACH (i, count) EQUAL(cells[i], i);
    free(wins), free(cells);
}

CASE(five_hundred_live_windows_of_one_rank) { live_windows(500, MPI_COMM_SELF); }

CASE(slow_five_hundred_live_windows) { live_windows(500, MPI_COMM_WORLD); }

CASE(put_unlock_and_free_at_once) {
    enum { BYTES = 1 << 20 };
    char *memory = zeros(BYTES), *out = zeros(BYTES);
    EACH (round, 3) {
        MPI_Win win = make(CREATE, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory);
        if (rank == 0) {
            fill(out, BYTES, round);
            MPI_Win_lock_all(0, win);
            EACH (target, RANKS) MPI_Put(out, BYTES, MPI_BYTE, target, 0, BYTES, MPI_BYTE, win);
            MPI_Win_unlock_all(win);
        }
        MPI_Win_free(&win);
        CHECK(is_filled(memory, BYTES, round));
    }
    free(memory), free(out);
}
