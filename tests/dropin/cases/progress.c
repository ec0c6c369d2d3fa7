/* The engine moves while a rank is elsewhere, and the host moves while a rank waits in the engine.
 * A case that lacks the progress it needs hangs until its deadline. */
#include "harness.h"

#include <sched.h>
#include <unistd.h>

FLAVOURED(a_rank_that_polls_its_own_window_sees_the_adds) {
    enum { ADDS = 20, SUM = ADDS * (RANKS - 1) };
    const volatile long *mine = w->base;
    begin(w, LOCK_ALL);
    EACH (way, 2) {
        long seen = 0;
        EACH (i, rank ? ADDS : 0) fetch(w, 0, 8 * way, 1, MPI_SUM);
        while (rank == 0 && seen < SUM) {
            if (way == 0)
                MPI_Fetch_and_op(NULL, &seen, MPI_LONG, 0, at(w, 0, 0), MPI_NO_OP, w->win),
                    MPI_Win_flush_local(0, w->win);
            else
                MPI_Win_sync(w->win), seen = mine[1];
        }
        if (rank == 0) EQUAL(seen, SUM);
    }
    end(w, LOCK_ALL);
}

/* MPI does not promise this, but mpi4py's mutex relies on it. */
FLAVOURED(an_unflushed_operation_leaves_while_its_origin_polls) {
    static const long one = 1;
    const volatile long *mine = w->base;
    begin(w, LOCK_ALL);
    EACH (way, 3) {
        MPI_Accumulate(&one, 1, MPI_LONG, right, at(w, right, 8 * way), 1, MPI_LONG, MPI_REPLACE, w->win);
        /* Nobody stops polling until everybody has been reached. */
        MPI_Request everybody = MPI_REQUEST_NULL;
        for (int done = 0; !done; sched_yield()) {
            if (way == 0) MPI_Win_sync(w->win);
            if (way == 1) MPI_Win_flush(rank, w->win);
            if (way == 2) MPI_Win_flush_local(rank, w->win);
            if (everybody != MPI_REQUEST_NULL)
                MPI_Test(&everybody, &done, MPI_STATUS_IGNORE);
            else if (mine[way])
                MPI_Ibarrier(MPI_COMM_WORLD, &everybody);
        }
    }
    end(w, LOCK_ALL);
    EACH (way, 3) EQUAL(mine[way], 1);
}

/* The targets stay away until the second epoch, which begins only once the first has finished. */
FLAVOURED(the_target_sleeps_computes_or_sits_in_the_host) {
    const volatile long *mine = w->base;
    if (rank == 0) {
        EACH (step, 2) {
            for (int target = 1; target < RANKS; target++) {
                MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w->win);
                MPI_Put(&(long){7}, 1, MPI_LONG, target, at(w, target, 8 * step), 1, MPI_LONG, w->win);
                MPI_Win_unlock(target, w->win);
            }
        }
        tell(3);
    }
    while (rank == 1 && !mine[1]) usleep(1000);
    while (rank == 2 && !mine[1]) continue;
    if (rank == 3) MPI_Recv(NULL, 0, MPI_BYTE, 0, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    settle(w);
    if (rank) EQUAL(mine[0], 7);
}

/* An odd rank cannot release its even partner until a synchronous send has been taken by the partner's host. */
FLAVOURED(the_host_moves_while_a_rank_waits_in_the_engine) {
    enum { BYTES = 1 << 20, IN_FENCE = 0, IN_WAIT, IN_START, IN_LOCK, IN_TEST, IN_SYNC, PLACES };
    int partner = rank ^ 1;
    bool waiter = rank % 2 == 0;
    char *message = zeros(BYTES);
    MPI_Group group = group_of(1, &partner);
    EACH (place, PLACES) {
        MPI_Request request = MPI_REQUEST_NULL;
        doing("(place %d)", place);
        if (!waiter && place == IN_LOCK) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, w->win);
        if (place == IN_SYNC) MPI_Win_lock_all(0, w->win);
        barrier();
        if (waiter) {
            MPI_Irecv(message, BYTES, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &request);
            tell(partner);
        } else {
            hear(partner);
            usleep(2000);
            fill(message, BYTES, place);
            MPI_Issend(message, BYTES, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &request);
            finish(&request);
        }
        if (place == IN_FENCE) {
            MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
        } else if (place == IN_LOCK) {
            if (waiter) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, w->win), fetch(w, partner, 8, 0, MPI_NO_OP);
            MPI_Win_unlock(rank | 1, w->win);
        } else if (place == IN_SYNC) {
            if (!waiter) fetch(w, partner, 0, 1, MPI_REPLACE);
            while (waiter && !*(volatile long *)w->base) MPI_Win_sync(w->win), sched_yield();
            MPI_Win_unlock_all(w->win);
        } else if (waiter == (place == IN_START)) {
            MPI_Win_start(group, 0, w->win);
            MPI_Win_complete(w->win);
        } else {
            MPI_Win_post(group, 0, w->win);
            if (place != IN_TEST) MPI_Win_wait(w->win);
            for (int done = place != IN_TEST; !done; sched_yield()) MPI_Win_test(w->win, &done);
        }
        finish(&request);
        CHECK(is_filled(message, BYTES, place));
    }
    MPI_Group_free(&group);
    free(message);
}

/* Rank 0 polls a flag that rank 1 sets only once rank 0's host has taken a long message. */
FLAVOURED(the_host_moves_while_a_rank_polls_through_window_calls) {
    enum { BYTES = 1 << 20, FLUSH = 0, FLUSH_ALL, FLUSH_LOCAL, FLUSH_LOCAL_ALL, UNLOCK, UNLOCK_ALL, REQUEST, WAYS };
    char *message = zeros(BYTES);
    EACH (turn, 2 * WAYS) {
        const int way = turn / 2, holder = turn % 2;
        const MPI_Aint flag = at(w, holder, 8 * turn);
        MPI_Request request, fetched;
        doing("(way %d, on rank %d)", way, holder);
        if (rank == 0) {
            MPI_Irecv(message, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
            tell(1);
            if (way != UNLOCK && way != UNLOCK_ALL) MPI_Win_lock_all(0, w->win);
            for (long seen = 0; !seen;) {
                if (way == UNLOCK) MPI_Win_lock(MPI_LOCK_SHARED, holder, 0, w->win);
                if (way == UNLOCK_ALL) MPI_Win_lock_all(0, w->win);
                if (way == REQUEST) {
                    MPI_Rget_accumulate(NULL, 0, MPI_LONG, &seen, 1, MPI_LONG, holder, flag, 1, MPI_LONG, MPI_NO_OP,
                                        w->win, &fetched);
                    MPI_Wait(&fetched, MPI_STATUS_IGNORE);
                    continue;
                }
                MPI_Fetch_and_op(NULL, &seen, MPI_LONG, holder, flag, MPI_NO_OP, w->win);
                if (way == FLUSH) MPI_Win_flush(holder, w->win);
                if (way == FLUSH_ALL) MPI_Win_flush_all(w->win);
                if (way == FLUSH_LOCAL) MPI_Win_flush_local(holder, w->win);
                if (way == FLUSH_LOCAL_ALL) MPI_Win_flush_local_all(w->win);
                if (way == UNLOCK) MPI_Win_unlock(holder, w->win);
                if (way == UNLOCK_ALL) MPI_Win_unlock_all(w->win);
            }
            if (way != UNLOCK && way != UNLOCK_ALL) MPI_Win_unlock_all(w->win);
            finish(&request);
            CHECK(is_filled(message, BYTES, turn));
        } else if (rank == 1) {
            hear(0);
            usleep(2000);
            fill(message, BYTES, turn);
            MPI_Issend(message, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
            finish(&request);
            MPI_Win_lock(MPI_LOCK_SHARED, holder, 0, w->win);
            fetch(w, holder, 8 * turn, 1, MPI_REPLACE);
            MPI_Win_unlock(holder, w->win);
        }
    }
    free(message);
}

/* The origin signals, and then makes no window call until the target has answered. */
FLAVOURED(a_signal_leaves_while_its_origin_blocks_or_computes) {
    enum { WAITED, FLUSHED_LOCALLY, UNFLUSHED, COMPUTING, WAYS };
    static const long one = 1;
    const volatile long *mine = w->base;
    begin(w, LOCK_ALL);
    EACH (way, rank < 2 ? WAYS : 0) {
        const MPI_Aint signal = at(w, 1 - rank, 8 * way);
        MPI_Request request;
        if (rank == 1) {
            while (!mine[way]) usleep(100);
            if (way == COMPUTING) fetch(w, 0, 8 * way, 1, MPI_SUM);
            if (way != COMPUTING) tell(0);
            continue;
        }
        if (way == WAITED) {
            MPI_Raccumulate(&one, 1, MPI_LONG, 1, signal, 1, MPI_LONG, MPI_SUM, w->win, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            MPI_Accumulate(&one, 1, MPI_LONG, 1, signal, 1, MPI_LONG, MPI_SUM, w->win);
        }
        if (way == FLUSHED_LOCALLY) MPI_Win_flush_local(1, w->win);
        while (way == COMPUTING && !mine[way]) continue;
        if (way != COMPUTING) MPI_Recv(NULL, 0, MPI_BYTE, 1, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    end(w, LOCK_ALL);
    EACH (way, WAYS) EQUAL(mine[way], rank == 1 || (rank == 0 && way == COMPUTING));
}
