/* Atomicity and ordering of the accumulate calls. */
#include "harness.h"

#include <limits.h>
#include <math.h>
#include <sched.h>

FLAVOURED(every_rank_adds_to_one_element_by_every_call) {
    enum { ROUNDS = 30, N = 3000 };
    long *ones = zeros(N * sizeof(long)), old, previous = -1;
    EACH (i, N) ones[i] = 1;
    MPI_Aint middle = 8 * (N / 2), to = at(w, 0, middle);
    begin(w, LOCK_ALL);
    EACH (round, ROUNDS) {
        MPI_Accumulate(ones, N, MPI_LONG, 0, at(w, 0, 0), N, MPI_LONG, MPI_SUM, w->win);
        MPI_Accumulate(ones, 1, MPI_LONG, 0, to, 1, MPI_LONG, MPI_SUM, w->win);
        MPI_Get_accumulate(ones, 1, MPI_LONG, &old, 1, MPI_LONG, 0, to, 1, MPI_LONG, MPI_SUM, w->win);
        long later = fetch(w, 0, middle, 1, MPI_SUM);
        CHECK(previous < old && old < later);
        previous = later;
    }
    end(w, LOCK_ALL);
    if (rank == 0)
        EACH (i, N) EQUAL(((long *)w->base)[i], ROUNDS * RANKS * (i == N / 2 ? 4 : 1));
    free(ones);
}

FLAVOURED(a_counter_by_compare_and_swap) {
    enum { ROUNDS = 25 };
    long guess = 0, tickets = 0;
    begin(w, LOCK_ALL);
    for (int won = 0; won < ROUNDS;) {
        long next = guess + 1, old;
        MPI_Compare_and_swap(&next, &guess, &old, MPI_LONG, 1, at(w, 1, 0), w->win);
        MPI_Win_flush_local(1, w->win);
        if (old == guess) won++, tickets += next;
        guess = old == guess ? next : old;
    }
    end(w, LOCK_ALL);
    EQUAL(total(tickets), ROUNDS * RANKS * (ROUNDS * RANKS + 1) / 2);
}

static long swap_in_one(const struct window *w, int way) {
    long one = 1, old = -1;
    MPI_Aint to = at(w, 0, 0);
    MPI_Request request = MPI_REQUEST_NULL;
    if (way == 0) MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, to, MPI_REPLACE, w->win);
    if (way == 1) MPI_Get_accumulate(&one, 1, MPI_LONG, &old, 1, MPI_LONG, 0, to, 1, MPI_LONG, MPI_REPLACE, w->win);
    if (way == 2)
        MPI_Rget_accumulate(&one, 1, MPI_LONG, &old, 1, MPI_LONG, 0, to, 1, MPI_LONG, MPI_REPLACE, w->win, &request);
    if (way == 2)
        finish(&request);
    else
        MPI_Win_flush(0, w->win);
    return old;
}

FLAVOURED(a_spinlock_from_mixed_swaps) {
    enum { ROUNDS = 15 };
    begin(w, LOCK_ALL);
    EACH (round, ROUNDS) {
        while (swap_in_one(w, (round + rank) % 3)) sched_yield();
        fetch(w, 2, 8, fetch(w, 2, 8, 0, MPI_NO_OP) + 1, MPI_REPLACE);
        EQUAL(fetch(w, 0, 0, 0, MPI_REPLACE), 1);
    }
    end(w, LOCK_ALL);
    if (rank == 2) EQUAL(((long *)w->base)[1], ROUNDS * RANKS);
}

/* Mellor-Crummey and Scott's queue lock. Ranks are stored plus one, so that zero means nobody. */
FLAVOURED(a_queue_lock) {
    enum { ROUNDS = 15, TAIL = 0, NEXT = 8, GO = 16, COUNT = 24 };
    const long me = rank + 1, nobody = 0;
    begin(w, LOCK_ALL);
    EACH (round, ROUNDS) {
        long ahead = fetch(w, 0, TAIL, me, MPI_REPLACE), tail, behind;
        if (ahead) {
            fetch(w, ahead - 1, NEXT, me, MPI_REPLACE);
            while (!fetch(w, rank, GO, 0, MPI_REPLACE)) sched_yield();
        }
        fetch(w, 3, COUNT, fetch(w, 3, COUNT, 0, MPI_NO_OP) + 1, MPI_REPLACE);
        MPI_Compare_and_swap(&nobody, &me, &tail, MPI_LONG, 0, at(w, 0, TAIL), w->win);
        MPI_Win_flush(0, w->win);
        if (tail == me) continue;
        while (!(behind = fetch(w, rank, NEXT, 0, MPI_REPLACE))) sched_yield();
        fetch(w, behind - 1, GO, 1, MPI_REPLACE);
    }
    end(w, LOCK_ALL);
    if (rank == 3) EQUAL(((long *)w->base)[COUNT / 8], ROUNDS * RANKS);
}

FLAVOURED(a_small_accumulate_does_not_overtake_a_large_one) {
    enum { N = 200000 };
    int *large = zeros(N * sizeof(int)), *before = zeros(N * sizeof(int)), three = 3, five = 5, seen = 0;
    EACH (i, N) large[i] = 7;
    MPI_Aint first = at(w, right, 0), last = at(w, right, 4 * (N - 1));
    begin(w, FENCE);
    MPI_Accumulate(large, N, MPI_INT, right, first, N, MPI_INT, MPI_REPLACE, w->win);
    MPI_Accumulate(&three, 1, MPI_INT, right, last, 1, MPI_INT, MPI_PROD, w->win);
    MPI_Get_accumulate(NULL, 0, MPI_INT, before, N, MPI_INT, right, first, N, MPI_INT, MPI_NO_OP, w->win);
    MPI_Fetch_and_op(&five, &seen, MPI_INT, right, last, MPI_REPLACE, w->win);
    end(w, FENCE);
    CHECK(before[0] == 7 && before[N - 1] == 21 && seen == 21);
    EQUAL(((int *)w->base)[N - 1], 5);
    free(large), free(before);
}

FLAVOURED(wide_elements_are_never_torn) {
    enum { N = 700 };
    double out[N][2], old[N][2];
    begin(w, LOCK_ALL);
    EACH (round, 20) {
        EACH (i, N) out[i][0] = out[i][1] = 100 * round + rank;
        MPI_Datatype type = MPI_C_DOUBLE_COMPLEX;
        MPI_Get_accumulate(out, N, type, old, N, type, 0, at(w, 0, 8), N, type, MPI_REPLACE, w->win);
        MPI_Win_flush(0, w->win);
        EACH (i, N) CHECK(old[i][0] == old[i][1]);
    }
    end(w, LOCK_ALL);
}

FLAVOURED(nan_signed_zero_and_overflow) {
    struct values {
        double reals[3];
        long wide;
        int narrow;
    } *mine = w->base, add = {{1, -0.0, -0.0}, 2, -1};
    *mine = (struct values){{NAN, -0.0, 0.0}, LONG_MAX, INT_MIN};
    double old[3];
    begin(w, LOCK_SHARED);
    EACH (i, 3) MPI_Fetch_and_op(&add.reals[i], &old[i], MPI_DOUBLE, right, at(w, right, 8 * i), MPI_SUM, w->win);
    MPI_Accumulate(&add.wide, 1, MPI_LONG, right, at(w, right, 24), 1, MPI_LONG, MPI_SUM, w->win);
    MPI_Accumulate(&add.narrow, 1, MPI_INT, right, at(w, right, 32), 1, MPI_INT, MPI_SUM, w->win);
    end(w, LOCK_SHARED);
    CHECK(isnan(old[0]) && isnan(mine->reals[0]));
    CHECK(signbit(old[1]) && signbit(mine->reals[1]) && !signbit(mine->reals[2]));
    CHECK(mine->wide == LONG_MIN + 1 && mine->narrow == INT_MAX);
}

/* The elements straddle a cache line and a page. */
FLAVOURED(unaligned_elements) {
    enum { ROUNDS = 25 };
    const long step = 0x0101010101010101;
    const int offsets[] = {1, 61, 4093};
    begin(w, LOCK_ALL);
    EACH (round, ROUNDS)
        EACH (i, 3) fetch(w, 0, offsets[i], step, MPI_SUM);
    end(w, LOCK_ALL);
    EACH (i, rank == 0 ? 3 : 0) {
        long sum;
        memcpy(&sum, (char *)w->base + offsets[i], sizeof sum);
        EQUAL(sum, step * ROUNDS * RANKS);
    }
}
