/* See requests.h. */
#include "requests.h"

#include <sched.h>

enum { UNLOCK_TAG = 78, UNSET = -12345 };

MPI_Status *const no_statuses = MPI_STATUSES_IGNORE;
static MPI_Request unlocking;

void behind_a_lock(const struct window *w, void (*work)(const struct window *)) { behind_a_lock_with(w, work, NULL); }

void behind_a_lock_with(const struct window *w, void (*work)(const struct window *),
                        void (*meanwhile)(const struct window *)) {
    if (!is_remote(w, ORIGIN, TARGET)) {
        skip("a lock on the node is waited for at once");
        return;
    }
    settle(w);
    if (rank == HOLDER) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, w->win);
        fetch(w, TARGET, 0, 0, MPI_NO_OP);
        tell(ORIGIN);
        hear(TARGET);
        MPI_Issend(NULL, 0, MPI_BYTE, ORIGIN, UNLOCK_TAG, MPI_COMM_WORLD, &unlocking);
        finish(&unlocking);
        MPI_Win_unlock(TARGET, w->win);
    } else if (rank == ORIGIN) {
        hear(HOLDER);
        MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, w->win);
        work(w);
        OK(MPI_Win_unlock(TARGET, w->win));
        finish(&unlocking);
    } else if (rank == TARGET) {
        hear(ORIGIN);
        if (meanwhile) meanwhile(w);
        tell(HOLDER);
    }
    settle(w);
}

void let_go(void) {
    MPI_Irecv(NULL, 0, MPI_BYTE, HOLDER, UNLOCK_TAG, MPI_COMM_WORLD, &unlocking);
    tell(TARGET);
}

/* What one call has answered. */
struct answer {
    int count, indices[MOST_REQUESTS];
    MPI_Status statuses[MOST_REQUESTS];
};

/* One call. Those on one request take the first that is active. */
static struct answer call_once(enum way way, int count, MPI_Request *requests) {
    struct answer a = {0};
    int code = MPI_SUCCESS, flag = 1, first = 0;
    EACH (i, count) a.indices[i] = i, a.statuses[i].MPI_ERROR = a.statuses[i].MPI_TAG = UNSET;
    while (requests[first] == MPI_REQUEST_NULL) first++;
    if (way == WAIT) code = MPI_Wait(&requests[first], a.statuses);
    if (way == TEST) code = MPI_Test(&requests[first], &flag, a.statuses);
    if (way == WAITALL) code = MPI_Waitall(count, requests, a.statuses);
    if (way == TESTALL) code = MPI_Testall(count, requests, &flag, a.statuses);
    if (way == WAITANY) code = MPI_Waitany(count, requests, &first, a.statuses);
    if (way == TESTANY) code = MPI_Testany(count, requests, &first, &flag, a.statuses);
    if (way == WAITSOME) code = MPI_Waitsome(count, requests, &a.count, a.indices, a.statuses);
    if (way == TESTSOME) code = MPI_Testsome(count, requests, &a.count, a.indices, a.statuses);

    if (way == WAIT || way == TEST || way == WAITANY || way == TESTANY) {
        a.count = flag != 0, a.indices[0] = first, a.statuses[0].MPI_ERROR = code;
        return a;
    }
    if (way == WAITALL || way == TESTALL) a.count = flag ? count : 0;
    if (way == WAITSOME) CHECK(a.count > 0);
    int failed = 0;
    EACH (i, a.count) {
        if (code == MPI_SUCCESS) a.statuses[i].MPI_ERROR = MPI_SUCCESS;
        failed += a.statuses[i].MPI_ERROR != MPI_SUCCESS;
    }
    FAILS(code, failed ? MPI_ERR_IN_STATUS : MPI_SUCCESS);
    return a;
}

void complete_by(enum way way, int count, MPI_Request *requests, MPI_Status *statuses) {
    bool is_active[MOST_REQUESTS];
    int active = 0;
    doing("in way %d", way);
    EACH (i, count) active += is_active[i] = requests[i] != MPI_REQUEST_NULL;
    while (active > 0) {
        struct answer a = call_once(way, count, requests);
        EACH (i, a.count) {
            int index = a.indices[i];
            CHECK(is_active[index] || way == WAITALL || way == TESTALL);
            if (is_active[index]) statuses[index] = a.statuses[i], is_active[index] = false, active--;
        }
        EACH (i, count) {
            if (!EQUAL(requests[i] != MPI_REQUEST_NULL, is_active[i])) return;
        }
        if (a.count == 0) sched_yield();
    }
}
