/* MPI_Rput and its kin return at once, and their requests mix with the host's. */
#include "requests.h"

#include <pthread.h>

enum { TAG = 5, LONG_RUN = 1 << 16 };

/* Each long of the window is its own index. */
static void number(const struct window *w) { EACH (i, WINDOW_BYTES / 8) ((long *)w->base)[i] = i; }

static MPI_Request rget(const struct window *w, int target, int index, long *value) {
    MPI_Request request;
    *value = -1;
    OK(MPI_Rget(value, 1, MPI_LONG, target, at(w, target, 8 * index), 1, MPI_LONG, w->win, &request));
    return request;
}

static bool is_ready(MPI_Request request) {
    int flag;
    OK(MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE));
    return flag;
}

static void check_empty_from(int source, int tag, const MPI_Status *status) {
    int count, cancelled;
    MPI_Get_count(status, MPI_BYTE, &count);
    MPI_Test_cancelled(status, &cancelled);
    CHECK(status->MPI_SOURCE == source && status->MPI_TAG == tag && count == 0 && !cancelled);
}

static void check_empty(const MPI_Status *status) { check_empty_from(MPI_ANY_SOURCE, MPI_ANY_TAG, status); }

/* For an operation that had finished in its call. The host is asked, since MPICH 4.0 gives 0 for both fields. */
static void check_as_from_nobody(const MPI_Status *status) {
    MPI_Request request;
    MPI_Status expected;
    OK(MPI_Irecv(NULL, 0, MPI_BYTE, MPI_PROC_NULL, TAG, MPI_COMM_WORLD, &request));
    OK(MPI_Wait(&request, &expected));
    check_empty_from(expected.MPI_SOURCE, expected.MPI_TAG, status);
}

/* Each call takes one of four runs of `n` longs. */
static void four_calls(const struct window *w, int n) {
    long *sevens = zeros(8 * n), *got = zeros(8 * n), *old = zeros(8 * n);
    MPI_Request r[4];
    MPI_Aint run[4];
    EACH (i, 4) run[i] = at(w, TARGET, 8 * n * i);
    EACH (i, n) sevens[i] = 7;
    OK(MPI_Rput(sevens, n, MPI_LONG, TARGET, run[0], n, MPI_LONG, w->win, &r[0]));
    OK(MPI_Rget(got, n, MPI_LONG, TARGET, run[1], n, MPI_LONG, w->win, &r[1]));
    OK(MPI_Raccumulate(sevens, n, MPI_LONG, TARGET, run[2], n, MPI_LONG, MPI_SUM, w->win, &r[2]));
    OK(MPI_Rget_accumulate(sevens, n, MPI_LONG, old, n, MPI_LONG, TARGET, run[3], n, MPI_LONG, MPI_SUM, w->win, &r[3]));
    CHECK(!is_ready(r[1]) && !is_ready(r[3]) && got[0] == 0 && old[0] == 0);
    let_go();
    OK(MPI_Waitall(4, r, no_statuses));
    /* The buffers are the program's again. */
    memset(sevens, 0xff, 8 * n);
    EACH (i, n) CHECK(got[i] == n + i && old[i] == 3 * n + i);
    OK(MPI_Win_flush(TARGET, w->win));
    free(sevens), free(got), free(old);
}

static void four_short_calls(const struct window *w) { four_calls(w, 1); }

static void four_long_calls(const struct window *w) { four_calls(w, LONG_RUN); }

static void check_four_calls(const struct window *w, void (*calls)(const struct window *), int n) {
    const long *cells = w->base;
    number(w);
    behind_a_lock(w, calls);
    if (rank != TARGET || !is_remote(w, ORIGIN, TARGET)) return;
    EACH (i, 4 * n) EQUAL(cells[i], i < n ? 7 : i < 2 * n ? i : i + 7);
}

FLAVOURED(short_calls_return_before_the_lock) { check_four_calls(w, four_short_calls, 1); }

FLAVOURED(long_calls_return_before_the_lock) { check_four_calls(w, four_long_calls, LONG_RUN); }

static enum way way;

static void mixed_array(const struct window *w) {
    enum { RECEIVE = 2, PUT = 5, COUNT = 7 };
    long got[2], sent = 33, received = 0;
    MPI_Request r[COUNT] = {MPI_REQUEST_NULL, rget(w, TARGET, 11, &got[0])};
    MPI_Status statuses[COUNT];
    MPI_Irecv(&received, 1, MPI_LONG, rank, TAG, MPI_COMM_WORLD, &r[RECEIVE]);
    r[3] = MPI_REQUEST_NULL;
    MPI_Isend(&sent, 1, MPI_LONG, rank, TAG, MPI_COMM_WORLD, &r[4]);
    MPI_Rput(&sent, 1, MPI_LONG, MPI_PROC_NULL, 0, 1, MPI_LONG, w->win, &r[PUT]);
    r[6] = rget(w, TARGET, 12, &got[1]);
    let_go();
    complete_by(way, COUNT, r, statuses);
    CHECK(got[0] == 11 && got[1] == 12 && received == 33);
    CHECK(statuses[RECEIVE].MPI_SOURCE == rank && statuses[RECEIVE].MPI_TAG == TAG);
    check_empty(&statuses[1]), check_as_from_nobody(&statuses[PUT]), check_empty(&statuses[6]);
    EACH (i, COUNT) CHECK(i == 0 || i == 3 || statuses[i].MPI_ERROR == MPI_SUCCESS);
}

static void on_one_window(void (*work)(const struct window *), int times) {
    struct window w = open_window(CREATE, WINDOW_BYTES);
    number(&w);
    EACH (i, times) way = i, behind_a_lock(&w, work);
    close_window(&w);
}

CASE(every_call_takes_a_mixed_array) { on_one_window(mixed_array, WAYS); }

/* r[0] is ours and r[1] the host's. Only the one at `ready` can complete, and each call must give it alone. */
static void gives_only(int ready, MPI_Request *r) {
    int index[2] = {-1}, count = 1, flag = 1;
    const MPI_Request other = r[!ready];
    if (way == 0) OK(MPI_Waitany(2, r, index, MPI_STATUS_IGNORE));
    if (way == 1) OK(MPI_Waitsome(2, r, &count, index, no_statuses));
    while (way == 2 && (OK(MPI_Testany(2, r, index, &flag, MPI_STATUS_IGNORE)), !flag)) {}
    while (way == 3 && (OK(MPI_Testsome(2, r, &count, index, no_statuses)), !count)) {}
    CHECK(count == 1 && index[0] == ready && r[ready] == MPI_REQUEST_NULL && r[!ready] == other);
}

static void nothing_completes_all(MPI_Request *r) {
    const MPI_Request before[] = {r[0], r[1]};
    int flag = 1;
    OK(MPI_Testall(2, r, &flag, no_statuses));
    CHECK(!flag && r[0] == before[0] && r[1] == before[1]);
}

static void one_side_at_a_time(const struct window *w) {
    long got;
    int index[2], count = 1, flag = 1;
    MPI_Request r[2] = {rget(w, TARGET, 9, &got)};
    MPI_Irecv(NULL, 0, MPI_BYTE, rank, TAG, MPI_COMM_WORLD, &r[1]);
    OK(MPI_Testany(2, r, index, &flag, MPI_STATUS_IGNORE));
    OK(MPI_Testsome(2, r, &count, index + 1, no_statuses));
    CHECK(!flag && index[0] == MPI_UNDEFINED && count == 0);
    MPI_Send(NULL, 0, MPI_BYTE, rank, TAG, MPI_COMM_WORLD);
    nothing_completes_all(r);
    gives_only(1, r);

    MPI_Irecv(NULL, 0, MPI_BYTE, rank, TAG, MPI_COMM_WORLD, &r[1]);
    let_go();
    if (way >= 2) {
        while (!is_ready(r[0])) {}
        EQUAL(got, 9);
        nothing_completes_all(r);
    }
    gives_only(0, r);
    EQUAL(got, 9);
    MPI_Cancel(&r[1]);
    MPI_Wait(&r[1], MPI_STATUS_IGNORE);
}

CASE(neither_side_holds_up_the_other) { on_one_window(one_side_at_a_time, 4); }

#if MPI_VERSION > 4 || (MPI_VERSION == 4 && MPI_SUBVERSION >= 1)
static void statuses_of_arrays(const struct window *w) {
    long got;
    int index[2], count, flag;
    MPI_Status statuses[2];
    MPI_Request r[] = {MPI_REQUEST_NULL, rget(w, TARGET, 9, &got)};
    const MPI_Request ours = r[1];
    OK(MPI_Request_get_status_all(2, r, &flag, statuses));
    CHECK(!flag);
    let_go();
    do {
        if (way == 0) OK(MPI_Request_get_status_all(2, r, &flag, statuses));
        if (way == 1) OK(MPI_Request_get_status_any(2, r, index, &flag, &statuses[1]));
        if (way == 2) OK(MPI_Request_get_status_some(2, r, &count, index, &statuses[1])), flag = count == 1;
    } while (!flag);
    CHECK(got == 9 && r[1] == ours && (way == 0 || index[0] == 1));
    check_empty(&statuses[1]);
    OK(MPI_Wait(&r[1], MPI_STATUS_IGNORE));
}

CASE(get_status_takes_arrays) { on_one_window(statuses_of_arrays, 3); }
#endif

static void free_and_cancel(const struct window *w) {
    long got[2];
    MPI_Status status;
    MPI_Request freed = rget(w, TARGET, 5, &got[0]);
    OK(MPI_Request_free(&freed));
    CHECK(freed == MPI_REQUEST_NULL);
    MPI_Request cancelled = rget(w, TARGET, 6, &got[1]);
    OK(MPI_Cancel(&cancelled));
    let_go();
    OK(MPI_Wait(&cancelled, &status));
    check_empty(&status);
    OK(MPI_Win_flush_local(TARGET, w->win));
    CHECK(got[0] == 5 && got[1] == 6);
}

CASE(freeing_and_cancelling_do_not_stop_the_operation) { on_one_window(free_and_cancel, 1); }

/* Their handles may all be one and the same. */
CASE(finished_requests_take_every_call) {
    enum { COUNT = 5 };
    struct window w = open_window(ALLOCATE, WINDOW_BYTES);
    number(&w);
    settle(&w);
    MPI_Win_lock_all(0, w.win);
    EACH (each_way, WAYS) {
        long got[COUNT];
        MPI_Request r[COUNT];
        MPI_Status statuses[COUNT];
        EACH (i, COUNT) r[i] = rget(&w, rank, i, &got[i]);
        EACH (i, COUNT) CHECK(r[i] != MPI_REQUEST_NULL && is_ready(r[i]) && got[i] == i);
        OK(MPI_Request_free(&r[1]));
        OK(MPI_Cancel(&r[2]));
        if (HOST_CONVERTS_HANDLES) r[3] = MPI_Request_f2c(MPI_Request_c2f(r[3]));
        complete_by(each_way, COUNT, r, statuses);
        EACH (i, COUNT) if (i != 1) check_as_from_nobody(&statuses[i]);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w);
}

/* More than the library keeps handles for, so that the host gets some back and gives them to its own requests. */
static void thousands(const struct window *w) {
    enum { COUNT = 6000 };
    static MPI_Request r[COUNT];
    static long got[COUNT];
    EACH (i, COUNT) r[i] = rget(w, TARGET, i, &got[i]);
    for (int i = 1; i < COUNT; i += 3) OK(MPI_Request_free(&r[i]));
    let_go();
    OK(MPI_Waitall(COUNT - 1, r + 1, no_statuses));
    OK(MPI_Win_flush(TARGET, w->win));
    EACH (i, COUNT) EQUAL(got[i], i);
    /* Each is matched at once: on verbs, Open MPI hangs in a receive while 2,048 others are unmatched. */
    for (long i = 0; i < COUNT - 1; i++) {
        MPI_Irecv(&got[i], 1, MPI_LONG, rank, TAG, MPI_COMM_WORLD, &r[i + 1]);
        MPI_Send((long[]){-i}, 1, MPI_LONG, rank, TAG, MPI_COMM_WORLD);
    }
    OK(MPI_Waitall(COUNT, r, no_statuses));
    EACH (i, COUNT - 1) EQUAL(got[i], -i);
}

CASE(thousands_at_once) { on_one_window(thousands, 2); }

static MPI_Request late[3];
static long late_values[3];

static void leave_unwaited(const struct window *w) {
    EACH (i, 3) late[i] = rget(w, TARGET, 20 + i, &late_values[i]);
    let_go();
    OK(MPI_Win_flush(TARGET, w->win));
    EACH (i, 3) EQUAL(late_values[i], 20 + i);
    int flag;
    OK(MPI_Test(&late[0], &flag, MPI_STATUS_IGNORE));
    CHECK(flag);
}

CASE(a_request_outlasts_a_flush_its_epoch_and_its_window) {
    EACH (i, 3) late[i] = MPI_REQUEST_NULL;
    struct window w = open_window(ALLOCATE, WINDOW_BYTES);
    number(&w);
    behind_a_lock(&w, leave_unwaited);
    OK(MPI_Wait(&late[1], MPI_STATUS_IGNORE));
    close_window(&w);
    OK(MPI_Wait(&late[2], MPI_STATUS_IGNORE));
    EACH (i, 3) CHECK(late[i] == MPI_REQUEST_NULL);
}

static struct job {
    const struct window *w;
    pthread_t thread;
    /* Made by the main thread. */
    MPI_Request first;
    long first_value;
} jobs[WAYS];

static void *one_way(void *argument) {
    struct job *job = argument;
    const int me = job - jobs;
    MPI_Status statuses[4];
    complete_by(me, 1, &job->first, statuses);
    EQUAL(job->first_value, me);
    EACH (round, 40) {
        long got[2], sent = round, received = -1;
        const int index = 1000 * me + round;
        MPI_Request r[4] = {rget(job->w, TARGET, index, &got[0]), rget(job->w, TARGET, index + 100, &got[1])};
        MPI_Irecv(&received, 1, MPI_LONG, rank, 100 + me, MPI_COMM_WORLD, &r[2]);
        MPI_Isend(&sent, 1, MPI_LONG, rank, 100 + me, MPI_COMM_WORLD, &r[3]);
        complete_by(me, 4, r, statuses);
        CHECK(got[0] == index && got[1] == index + 100 && received == round);
    }
    return NULL;
}

static void a_thread_for_each_way(const struct window *w) {
    EACH (i, WAYS) {
        jobs[i].w = w, jobs[i].first = rget(w, TARGET, i, &jobs[i].first_value);
        if (pthread_create(&jobs[i].thread, NULL, one_way, &jobs[i])) abort();
    }
    let_go();
    EACH (i, WAYS) pthread_join(jobs[i].thread, NULL);
}

CASE(threads_wait_in_every_way) { on_one_window(a_thread_for_each_way, 1); }
