/* MPI_THREAD_MULTIPLE. */
#include "harness.h"

#include <pthread.h>

enum { THREADS = 4, ROUNDS = 30 };

struct job {
    const struct window *w;
    int thread;
    void (*work)(const struct window *, int);
};

static void *start(void *argument) {
    const struct job *job = argument;
    job->work(job->w, job->thread);
    return NULL;
}

static void in_threads(void (*work)(const struct window *, int), const struct window *w) {
    pthread_t threads[THREADS];
    struct job jobs[THREADS];
    EACH (i, THREADS) {
        jobs[i] = (struct job){w, i, work};
        if (pthread_create(&threads[i], NULL, start, &jobs[i])) abort();
    }
    EACH (i, THREADS) pthread_join(threads[i], NULL);
}

static void get_and_flush(const struct window *w, int thread) {
    enum { N = 2000 };
    int got[N];
    EACH (round, ROUNDS) {
        int count = round % 2 ? 1 : N, first = thread * N + round;
        MPI_Aint from = at(w, right, 4 * first);
        MPI_Request request;
        if (round % 3 == 2)
            MPI_Rget(got, count, MPI_INT, right, from, count, MPI_INT, w->win, &request), finish(&request);
        else
            MPI_Get(got, count, MPI_INT, right, from, count, MPI_INT, w->win);
        if (round % 3 == 0) MPI_Win_flush(right, w->win);
        if (round % 3 == 1) MPI_Win_flush_local_all(w->win);
        EACH (i, count) EQUAL(got[i], first + i);
    }
}

FLAVOURED(each_flush_covers_its_threads_gets) {
    EACH (i, 10000) ((int *)w->base)[i] = i;
    begin(w, LOCK_ALL);
    in_threads(get_and_flush, w);
    end(w, LOCK_ALL);
}

static MPI_Datatype shared_type;

static void add_through_one_type(const struct window *w, int thread) {
    static const long ones[] = {1, 1};
    EACH (round, ROUNDS) {
        MPI_Accumulate(ones, 2, MPI_LONG, 0, at(w, 0, 0), 1, shared_type, MPI_SUM, w->win);
        fetch(w, 0, 8, thread, MPI_SUM);
    }
}

FLAVOURED(threads_add_through_a_type_that_is_new_to_all) {
    const long *mine = w->base;
    MPI_Type_vector(2, 1, 2, MPI_LONG, &shared_type);
    MPI_Type_commit(&shared_type);
    begin(w, LOCK_ALL);
    in_threads(add_through_one_type, w);
    end(w, LOCK_ALL);
    MPI_Type_free(&shared_type);
    if (rank == 0)
        CHECK(mine[0] == RANKS * THREADS * ROUNDS && mine[2] == mine[0] && mine[1] == RANKS * ROUNDS * (1 + 2 + 3));
}

static void lock_own_target(const struct window *w, int thread) {
    EACH (round, 10) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, thread, 0, w->win);
        fetch(w, thread, 0, fetch(w, thread, 0, 0, MPI_NO_OP) + 1, MPI_REPLACE);
        MPI_Win_unlock(thread, w->win);
    }
}

FLAVOURED(threads_lock_different_targets) {
    in_threads(lock_own_target, w);
    settle(w);
    EQUAL(*(long *)w->base, 10 * RANKS);
}

static MPI_Comm comms[THREADS];

static void fence_own_window(const struct window *unused, int thread) {
    (void)unused;
    int *base;
    MPI_Win win;
    MPI_Alloc_mem(sizeof(int), MPI_INFO_NULL, &base);
    MPI_Win_create(base, sizeof(int), 1, MPI_INFO_NULL, comms[thread], &win);
    EACH (round, ROUNDS + thread) {
        int value = 100 * round + thread;
        MPI_Win_fence(0, win);
        MPI_Put(&value, 1, MPI_INT, right, 0, 1, MPI_INT, win);
        MPI_Win_fence(0, win);
        EQUAL(*base, value);
    }
    MPI_Win_free(&win);
    MPI_Free_mem(base);
}

CASE(threads_make_fence_and_free_different_windows) {
    EACH (i, THREADS) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    in_threads(fence_own_window, NULL);
    EACH (i, THREADS) MPI_Comm_free(&comms[i]);
}
