/* Fences, post-start-complete-wait, locks and flushes. */
#include "harness.h"

#include <sched.h>
#include <unistd.h>

static void put(const struct window *w, const long *value, int target, int index) {
    MPI_Put(value, 1, MPI_LONG, target, at(w, target, 8 * index), 1, MPI_LONG, w->win);
}

static long get(const struct window *w, int target, int index) {
    long value = -1;
    MPI_Get(&value, 1, MPI_LONG, target, at(w, target, 8 * index), 1, MPI_LONG, w->win);
    MPI_Win_flush(target, w->win);
    return value;
}

FLAVOURED(fences_in_a_row) {
    const long *mine = w->base;
    MPI_Win_fence(MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED, w->win);
    MPI_Win_fence(MPI_MODE_NOPRECEDE | MPI_MODE_NOSTORE, w->win);
    EACH (round, 50) {
        long value = 10 * round + rank;
        EACH (target, RANKS) put(w, &value, target, round % 2 * RANKS + rank);
        MPI_Win_fence(round % 3 ? 0 : MPI_MODE_NOSTORE, w->win);
        EACH (origin, RANKS) EQUAL(mine[round % 2 * RANKS + origin], 10 * round + origin);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
}

FLAVOURED(an_opening_fence_keeps_operations_from_a_late_target) {
    long *mine = w->base, got = 0;
    if (rank % 2) usleep(20000);
    *mine = 5 + rank;
    begin(w, FENCE_ASSERTED);
    MPI_Get(&got, 1, MPI_LONG, right, at(w, right, 0), 1, MPI_LONG, w->win);
    end(w, FENCE_ASSERTED);
    EQUAL(got, 5 + right);
}

FLAVOURED(any_kind_of_epoch_may_follow_any_other) {
    static const enum sync order[] = {FENCE,    FENCE, PSCW,           PSCW,        LOCK_SHARED, LOCK_ALL,
                                      LOCK_ALL, FENCE, LOCK_EXCLUSIVE, LOCK_SHARED, PSCW,        LOCK_ALL,
                                      PSCW,     FENCE, LOCK_ALL,       LOCK_SHARED, FENCE};
    EACH (i, LENGTH(order)) {
        long value = i + 1;
        begin(w, order[i]);
        put(w, &value, right, i);
        end(w, order[i]);
        EQUAL(((long *)w->base)[i], i + 1);
    }
}

FLAVOURED(pscw_with_empty_groups) {
    int done = 0;
    EACH (round, 3) {
        MPI_Win_post(MPI_GROUP_EMPTY, 0, w->win);
        MPI_Win_start(MPI_GROUP_EMPTY, 0, w->win);
        MPI_Win_complete(w->win);
        if (round == 1)
            MPI_Win_test(w->win, &done);
        else
            MPI_Win_wait(w->win);
    }
    CHECK(done);
}

FLAVOURED(pscw_with_everyone_and_oneself) {
    MPI_Group all = group_of(RANKS, (int[]){2, 0, 3, 1});
    EACH (round, 30) {
        long value = 10 * round + rank;
        int unchecked = round % 4 >= 2 ? MPI_MODE_NOCHECK : 0;
        MPI_Win_post(all, unchecked | MPI_MODE_NOSTORE | (round % 5 ? 0 : MPI_MODE_NOPUT), w->win);
        if (unchecked) barrier();
        MPI_Win_start(all, unchecked, w->win);
        /* An epoch with no operations must use up its posts too. */
        if (round % 5)
            EACH (target, RANKS) put(w, &value, target, rank);
        MPI_Win_complete(w->win);
        MPI_Win_wait(w->win);
        if (round % 5)
            EACH (origin, RANKS) EQUAL(((long *)w->base)[origin], 10 * round + origin);
    }
    MPI_Group_free(&all);
}

FLAVOURED(a_post_from_outside_the_group_does_not_satisfy_start) {
    if (rank == 0) {
        for (int target = 1; target < RANKS; target++) {
            long got = 0;
            MPI_Group group = group_of(1, &target);
            MPI_Win_start(group, 0, w->win);
            MPI_Get(&got, 1, MPI_LONG, target, at(w, target, 0), 1, MPI_LONG, w->win);
            MPI_Win_complete(w->win);
            EQUAL(got, target);
            MPI_Group_free(&group);
        }
        return;
    }
    /* They post in the opposite order. */
    MPI_Group first = group_of(1, (int[]){0});
    if (rank < RANKS - 1) hear(right), usleep(10000);
    *(long *)w->base = rank;
    MPI_Win_post(first, 0, w->win);
    if (rank > 1) tell(left);
    MPI_Win_wait(w->win);
    MPI_Group_free(&first);
}

FLAVOURED(test_is_false_until_the_origin_completes) {
    MPI_Group origins = group_of(1, &left), targets = group_of(1, &right);
    long value = 8;
    int done = 1;
    MPI_Win_post(origins, 0, w->win);
    MPI_Win_start(targets, 0, w->win);
    put(w, &value, right, 0);
    MPI_Win_test(w->win, &done);
    CHECK(!done);
    barrier();
    MPI_Win_complete(w->win);
    while (!done) MPI_Win_test(w->win, &done), sched_yield();
    EQUAL(*(long *)w->base, 8);
    MPI_Group_free(&origins), MPI_Group_free(&targets);
}

CASE(groups_are_translated_to_the_windows_ranks) {
    MPI_Comm reversed;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    struct window w = {.flavour = ALLOCATE};
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, reversed, &w.base, &w.win);
    long value = rank;
    begin(&w, PSCW);
    put(&w, &value, RANKS - 1 - right, 0);
    end(&w, PSCW);
    EQUAL(*(long *)w.base, left);
    close_window(&w);
    MPI_Comm_free(&reversed);
}

FLAVOURED(an_exclusive_lock_excludes_readers_and_writers) {
    enum { ROUNDS = 40 };
    EACH (round, ROUNDS) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win);
        long next = (rank == 0 ? *(long *)w->base : get(w, 0, 0)) + 1;
        EACH (index, 2) {
            put(w, &next, 0, index);
            MPI_Win_flush(0, w->win);
        }
        MPI_Win_unlock(0, w->win);

        if (round % 2)
            MPI_Win_lock_all(0, w->win);
        else
            MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
        long first = get(w, 0, 0);
        EQUAL(get(w, 0, 1), first);
        if (round % 2)
            MPI_Win_unlock_all(w->win);
        else
            MPI_Win_unlock(0, w->win);
    }
    settle(w);
    if (rank == 0) EQUAL(*(long *)w->base, ROUNDS * RANKS);
}

FLAVOURED(shared_locks_on_several_targets_are_held_together) {
    EACH (i, RANKS) MPI_Win_lock(MPI_LOCK_SHARED, (rank + i) % RANKS, 0, w->win);
    EACH (target, RANKS) fetch(w, target, 0, 1, MPI_SUM);
    barrier();
    EACH (target, RANKS) {
        EQUAL(fetch(w, target, 0, 0, MPI_NO_OP), RANKS);
        MPI_Win_unlock(target, w->win);
    }
}

FLAVOURED(exclusive_locks_nest_in_rank_order) {
    EACH (round, 10) {
        EACH (target, RANKS) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w->win);
        long next = get(w, round % RANKS, 0) + 1;
        EACH (target, RANKS) put(w, &next, target, 0);
        MPI_Win_flush_all(w->win);
        EACH (target, RANKS) MPI_Win_unlock(target, w->win);
    }
    settle(w);
    EQUAL(*(long *)w->base, 10 * RANKS);
}

static void race_unlock_with_lock_all(int rounds) {
    struct window w = open_window(ALLOCATE, 8);
    const long one = 1;
    *(long *)w.base = 0;
    settle(&w);
    EACH (round, rank % 3 ? 0 : rounds) {
        if (rank == 0)
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 3, 0, w.win);
        else
            MPI_Win_lock_all(0, w.win);
        MPI_Accumulate(&one, 1, MPI_LONG, 3, 0, 1, MPI_LONG, MPI_SUM, w.win);
        if (rank == 0)
            MPI_Win_unlock(3, w.win);
        else
            MPI_Win_unlock_all(w.win);
    }
    MPI_Win_fence(0, w.win);
    if (rank == 3) EQUAL(*(long *)w.base, 2 * rounds);
    close_window(&w);
}

CASE(an_exclusive_unlock_races_lock_all) { race_unlock_with_lock_all(1000); }

CASE(slow_an_exclusive_unlock_races_lock_all) { race_unlock_with_lock_all(10000); }

FLAVOURED(a_writer_gets_its_turn_among_readers) {
    long value = 1, seen = 0;
    if (rank == 0) {
        for (int reader = 1; reader < RANKS; reader++) hear(reader);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w->win);
        put(w, &value, 1, 0);
        MPI_Win_unlock(1, w->win);
        return;
    }
    for (int round = 0; !seen; round++) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w->win);
        seen = get(w, 1, 0);
        if (round == 0) tell(0);
        usleep(1000 + 300 * rank);
        MPI_Win_unlock(1, w->win);
    }
    EQUAL(seen, 1);
}

FLAVOURED(flushed_data_is_there_when_a_message_says_so) {
    enum { N = 70000 };
    char *buffer = zeros(N);
    begin(w, LOCK_ALL);
    EACH (round, 20) {
        int n = round % 4 < 2 ? 8 : N;
        fill(buffer, n, round);
        MPI_Put(buffer, n, MPI_BYTE, right, at(w, right, round * N), n, MPI_BYTE, w->win);
        if (round % 2)
            MPI_Win_flush(right, w->win);
        else
            MPI_Win_flush_all(w->win);
        tell(right);
        hear(left);
        MPI_Win_sync(w->win);
        CHECK(is_filled((char *)w->base + round * N, n, round));
    }
    end(w, LOCK_ALL);
    free(buffer);
}
