/* The cost of requests, on two ranks with the library preloaded. Each pair of cases alternates in batches of well under a
 * millisecond and keeps its best, so a busy machine disturbs the ratio far less than it does those of `compare`. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { GETS = 1000, REPEATS = 100, BATCHES = 1000 };

static MPI_Win win;
static MPI_Request requests[GETS];
static long values[GETS];

/* The host's own functions, and then the library's wrappers. */
static int (*waitall[2])(int, MPI_Request *, MPI_Status *) = {NULL, MPI_Waitall};
static int (*test[2])(MPI_Request *, int *, MPI_Status *) = {NULL, MPI_Test};

static void thousand_gets(int with_requests) {
    for (int i = 0; i < GETS; i++) {
        if (with_requests)
            MPI_Rget(&values[i], 1, MPI_LONG, 1, 16 * i, 1, MPI_LONG, win, &requests[i]);
        else
            MPI_Get(&values[i], 1, MPI_LONG, 1, 16 * i, 1, MPI_LONG, win);
    }
    if (with_requests)
        MPI_Waitall(GETS, requests, MPI_STATUSES_IGNORE);
    else
        MPI_Win_flush(1, win);
}

static void messages(int wrapped) {
    for (int i = 0; i < REPEATS; i++) {
        MPI_Irecv(&values[0], 1, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(&values[1], 1, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[1]);
        waitall[wrapped](2, requests, MPI_STATUSES_IGNORE);
    }
}

static void tests(int wrapped) {
    int done;
    MPI_Irecv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, requests);
    for (int i = 0; i < REPEATS; i++) test[wrapped](requests, &done, MPI_STATUS_IGNORE);
    MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
}

static void compare(const char *name, void (*batch)(int), int steps) {
    double best[2] = {1e9, 1e9};
    for (int i = 0; i < 2 * BATCHES; i++) {
        double seconds = MPI_Wtime();
        batch(i % 2);
        seconds = MPI_Wtime() - seconds;
        if (seconds < best[i % 2]) best[i % 2] = seconds;
    }
    printf("%-24s %8.1f ns %8.1f ns %6.2f\n", name, best[0] * 1e9 / steps, best[1] * 1e9 / steps, best[1] / best[0]);
}

/* The library does not wrap MPI_Irecv, so that is in the host's file. */
static void find_the_hosts_functions(void) {
    Dl_info file;
    if (!dladdr(dlsym(RTLD_NEXT, "MPI_Irecv"), &file)) abort();
    void *host = dlopen(file.dli_fname, RTLD_NOW);
    if (!host || !(waitall[0] = dlsym(host, "MPI_Waitall")) || !(test[0] = dlsym(host, "MPI_Test"))) abort();
}

int main(void) {
    int rank;
    long *base, value;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    find_the_hosts_functions();
    MPI_Win_allocate(16 * GETS, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    MPI_Win_lock_all(0, win);
    if (rank == 0) {
        MPI_Request unwaited;
        compare("get, rget", thousand_gets, GETS);
        compare("waitall", messages, REPEATS);
        compare("test", tests, REPEATS);
        MPI_Rget(&value, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win, &unwaited);
        compare("waitall, one pending", messages, REPEATS);
        compare("test, one pending", tests, REPEATS);
        MPI_Wait(&unwaited, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    MPI_Finalize();
    return 0;
}
