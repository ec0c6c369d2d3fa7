/* One origin's operations on the same bytes take effect in the order of issue. ARMCI-MPI relies on it. */
#include "harness.h"

enum { LONGEST = 20000 };

/* In longs: a message's worth, more than is gathered, and more than a mailbox or a message takes. */
static const int counts[] = {1, 1024, LONGEST};

FLAVOURED(a_get_follows_an_accumulate) {
    long *ones = zeros(LONGEST * sizeof *ones), *found = zeros(LONGEST * sizeof *found), sum = 0;
    EACH (i, LONGEST) ones[i] = 1;
    begin(w, LOCK_ALL_NOCHECK);
    EACH (round, 5 * LENGTH(counts)) {
        int count = counts[round % LENGTH(counts)];
        MPI_Aint there = at(w, right, (LONGEST - count) * sizeof(long));
        MPI_Accumulate(ones, count, MPI_LONG, right, there, count, MPI_LONG, MPI_SUM, w->win);
        MPI_Win_flush_local(right, w->win);
        MPI_Get(found, count, MPI_LONG, right, there, count, MPI_LONG, w->win);
        MPI_Win_flush_local(right, w->win);
        EQUAL(found[count - 1], ++sum);
    }
    end(w, LOCK_ALL_NOCHECK);
    free(ones), free(found);
}

FLAVOURED(the_last_put_wins) {
    long *values[2] = {zeros(LONGEST * sizeof(long)), zeros(LONGEST * sizeof(long))};
    EACH (pair, LENGTH(counts) * LENGTH(counts)) {
        const int lengths[2] = {counts[pair / LENGTH(counts)], counts[pair % LENGTH(counts)]};
        begin(w, FENCE);
        EACH (turn, 2) {
            values[turn][0] = 2 * pair + turn;
            MPI_Put(values[turn], lengths[turn], MPI_LONG, right, at(w, right, 0), lengths[turn], MPI_LONG, w->win);
        }
        end(w, FENCE);
        EQUAL(*(long *)w->base, 2 * pair + 1);
    }
    free(values[0]), free(values[1]);
}
