/* Windows that are left to the host, alone and beside the engine's. usage: hosted SCENARIO */

#include "served.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <osc.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { CELLS = 16, BYTES = CELLS * sizeof(int) };

static const int flavours[] = {MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_DYNAMIC,
                               MPI_WIN_FLAVOR_SHARED};
static const int five = 5;
static int size, left, right;

struct window {
    MPI_Win win;
    int flavour, *cells;
    /* Where the right neighbour's cells start. */
    MPI_Aint start;
};

/* `engine` is this rank's value of the key osc_engine, or null. */
static struct window open_window(int flavour, const char *engine) {
    struct window w = {.flavour = flavour};
    MPI_Info info = info_with("osc_engine", engine);
    if (flavour == MPI_WIN_FLAVOR_ALLOCATE) {
        MPI_Win_allocate(BYTES, 1, info, MPI_COMM_WORLD, &w.cells, &w.win);
    } else if (flavour == MPI_WIN_FLAVOR_SHARED) {
        MPI_Win_allocate_shared(BYTES, 1, info, MPI_COMM_WORLD, &w.cells, &w.win);
    } else if (flavour == MPI_WIN_FLAVOR_CREATE) {
        MPI_Alloc_mem(BYTES, MPI_INFO_NULL, &w.cells);
        MPI_Win_create(w.cells, BYTES, 1, info, MPI_COMM_WORLD, &w.win);
    } else {
        MPI_Aint own;
        MPI_Alloc_mem(BYTES, MPI_INFO_NULL, &w.cells);
        MPI_Win_create_dynamic(info, MPI_COMM_WORLD, &w.win);
        MPI_Win_attach(w.win, w.cells, BYTES);
        MPI_Get_address(w.cells, &own);
        MPI_Sendrecv(&own, 1, MPI_AINT, left, 0, &w.start, 1, MPI_AINT, right, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Info_free(&info);
    for (int i = 0; i < CELLS; i++) w.cells[i] = 100 * rank + i;
    MPI_Barrier(MPI_COMM_WORLD);
    return w;
}

static void close_window(struct window *w) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (w->flavour == MPI_WIN_FLAVOR_DYNAMIC) MPI_Win_detach(w->win, w->cells);
    MPI_Win_free(&w->win);
    REQUIRE(w->win == MPI_WIN_NULL);
    if (w->flavour == MPI_WIN_FLAVOR_CREATE || w->flavour == MPI_WIN_FLAVOR_DYNAMIC) MPI_Free_mem(w->cells);
}

/* The arguments for one integer of this rank's, and for one cell of the right neighbour's. */
#define ONE(variable) &(variable), 1, MPI_INT
#define PLACE(w, cell) right, (w)->start + (cell) * sizeof(int)
#define CELL(w, cell) PLACE(w, cell), 1, MPI_INT

static void active_target(const struct window *w, int *got) {
    MPI_Group all;
    int is_over = 0;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
    MPI_Put(ONE(five), CELL(w, 0), w->win);
    MPI_Get(ONE(got[1]), CELL(w, 1), w->win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);

    MPI_Win_get_group(w->win, &all);
    MPI_Win_post(all, 0, w->win);
    MPI_Win_start(all, 0, w->win);
    MPI_Accumulate(ONE(five), CELL(w, 2), MPI_SUM, w->win);
    MPI_Win_complete(w->win);
    MPI_Win_wait(w->win);

    MPI_Win_post(all, 0, w->win);
    MPI_Win_start(all, 0, w->win);
    MPI_Get_accumulate(ONE(five), ONE(got[3]), CELL(w, 3), MPI_SUM, w->win);
    MPI_Win_complete(w->win);
    while (!is_over) MPI_Win_test(w->win, &is_over);
    MPI_Group_free(&all);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void passive_target(const struct window *w, int *got) {
    const int match = 100 * right + 5;
    MPI_Request requests[4];
    MPI_Status statuses[4];
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, w->win);
    MPI_Fetch_and_op(&five, &got[4], MPI_INT, PLACE(w, 4), MPI_SUM, w->win);
    MPI_Win_flush_local(right, w->win);
    MPI_Compare_and_swap(&five, &match, &got[5], MPI_INT, PLACE(w, 5), w->win);
    MPI_Win_flush(right, w->win);
    MPI_Win_unlock(right, w->win);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Win_lock_all(0, w->win);
    MPI_Rput(ONE(five), CELL(w, 6), w->win, &requests[0]);
    MPI_Rget(ONE(got[7]), CELL(w, 7), w->win, &requests[1]);
    MPI_Raccumulate(ONE(five), CELL(w, 8), MPI_SUM, w->win, &requests[2]);
    MPI_Rget_accumulate(ONE(five), ONE(got[9]), CELL(w, 9), MPI_SUM, w->win, &requests[3]);
    MPI_Waitall(4, requests, statuses);
    MPI_Win_flush_local_all(w->win);
    MPI_Win_flush_all(w->win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(w->win);
    MPI_Win_unlock_all(w->win);
}

static int count_deletion(MPI_Win win, int key, void *count, void *extra) {
    (void)win, (void)key, (void)extra;
    ++*(int *)count;
    return MPI_SUCCESS;
}

/* Makes every kind of call on the window, and frees it. */
static void exercise(struct window *w) {
    const int own = 100 * rank, other = 100 * right;
    const int want_cells[] = {5, own + 1, own + 7, own + 8, own + 9, 5, 5, own + 7, own + 13, own + 14};
    const int want_got[] = {0, other + 1, 0, other + 3, other + 4, other + 5, 0, other + 7, 0, other + 9};
    int got[10] = {0}, *flavour, found, key, deletions = 0, class;
    active_target(w, got);
    passive_target(w, got);
    REQUIRE(memcmp(w->cells, want_cells, sizeof want_cells) == 0 && memcmp(got, want_got, sizeof got) == 0);

    MPI_Win_get_attr(w->win, MPI_WIN_CREATE_FLAVOR, &flavour, &found);
    REQUIRE(found && *flavour == w->flavour);
    if (w->flavour == MPI_WIN_FLAVOR_SHARED) {
        MPI_Aint bytes;
        int unit, *cells;
        MPI_Win_shared_query(w->win, right, &bytes, &unit, &cells);
        REQUIRE(bytes == BYTES && cells[1] == other + 1);
    }
    MPI_Win_set_errhandler(w->win, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Win_lock(MPI_LOCK_SHARED, size, 0, w->win), &class);
    REQUIRE(class == MPI_ERR_RANK);
    MPI_Win_set_errhandler(w->win, MPI_ERRORS_ARE_FATAL);

    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_deletion, &key, NULL);
    MPI_Win_set_attr(w->win, key, &deletions);
    close_window(w);
    REQUIRE(deletions == 1);
    MPI_Win_free_keyval(&key);
}

static void expect(enum server server, int flavour, const char *engine) {
    struct window w = open_window(flavour, engine);
    REQUIRE(server_of(w.win) == server);
    exercise(&w);
}

static void expect_each_flavour(enum server server, const char *engine) {
    for (int i = 0; i < 4; i++) expect(server, flavours[i], engine);
}

/* Whether the address, or any if it is null, is in the engine's shared memory. */
static bool in_shared_heap(const void *address) {
    char line[512];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    REQUIRE(maps != NULL);
    while (fgets(line, sizeof line, maps)) {
        unsigned long start, end, at = (unsigned long)address;
        REQUIRE(sscanf(line, "%lx-%lx", &start, &end) == 2);
        found |= strstr(line, "/memfd:osc") && (!address || (start <= at && at < end));
    }
    fclose(maps);
    return found;
}

static enum server allocator_for(const char *engine) {
    void *memory;
    MPI_Info info = info_with("osc_engine", engine);
    MPI_Alloc_mem(BYTES, info, &memory);
    enum server server = in_shared_heap(memory) ? ENGINE : HOST;
    MPI_Free_mem(memory);
    MPI_Info_free(&info);
    return server;
}

static void large_counts(const char *engine) {
#if MPI_VERSION >= 4
    struct window w = {.flavour = MPI_WIN_FLAVOR_ALLOCATE};
    int got = 0;
    MPI_Info info = info_with("osc_engine", engine);
    MPI_Win_allocate_c(BYTES, 1, info, MPI_COMM_WORLD, &w.cells, &w.win);
    MPI_Info_free(&info);
    REQUIRE(server_of(w.win) == HOST);
    w.cells[1] = 100 + rank;
    MPI_Win_fence(0, w.win);
    MPI_Put_c(ONE(five), CELL(&w, 0), w.win);
    MPI_Get_accumulate_c(ONE(five), ONE(got), CELL(&w, 1), MPI_SUM, w.win);
    MPI_Win_fence(0, w.win);
    REQUIRE(w.cells[0] == 5 && w.cells[1] == 105 + rank && got == 100 + right);
    close_window(&w);
#else
    (void)engine;
#endif
}

/* The scenarios. */

static void on_host(void) { expect_each_flavour(HOST, NULL); }

/* For ranks on several nodes. */
static void unshared_on_host(void) {
    for (int i = 0; i < 3; i++) expect(HOST, flavours[i], NULL);
}

/* For a host that can do little more. */
static void one_put_on_host(void) {
    struct window w = open_window(MPI_WIN_FLAVOR_CREATE, NULL);
    REQUIRE(server_of(w.win) == HOST);
    MPI_Win_fence(0, w.win);
    MPI_Put(ONE(five), CELL(&w, 0), w.win);
    MPI_Win_fence(0, w.win);
    REQUIRE(w.cells[0] == 5);
    close_window(&w);
}

/* For OSC_ENGINE=off, which no key overrides. */
static void off(void) {
    on_host();
    large_counts(NULL);
    expect(HOST, MPI_WIN_FLAVOR_ALLOCATE, "on");
    REQUIRE(allocator_for(NULL) == HOST && allocator_for("on") == HOST);
    REQUIRE(!in_shared_heap(NULL));
}

/* The kinds take turns, so each gets handles that the other has just freed. */
static void keys(void) {
    for (int i = 0; i < 4; i++) {
        expect(HOST, flavours[i], "off");
        expect(ENGINE, flavours[i], NULL);
        expect(HOST, flavours[i], rank == i % size ? "off" : NULL);
        expect(ENGINE, flavours[i], rank == 0 ? "on" : "auto");
    }
    large_counts("off");
    expect(HOST, MPI_WIN_FLAVOR_CREATE, rank == 0 ? "on" : "False");
    expect(ENGINE, MPI_WIN_FLAVOR_CREATE, "of");
    REQUIRE(allocator_for(NULL) == ENGINE && allocator_for("off") == HOST);

    for (enum server server = ENGINE; server <= HOST; server++) {
        struct window w = open_window(MPI_WIN_FLAVOR_ALLOCATE, server == HOST ? "off" : "on");
        MPI_Info other = info_with("osc_engine", server == HOST ? "on" : "off");
        MPI_Win_set_info(w.win, other);
        MPI_Info_free(&other);
        REQUIRE(server_of(w.win) == server);
        exercise(&w);
    }
}

/* Rank 0 completes a passive epoch on one window while the others wait for it in a fence of the other. */
static void reach_ranks_that_wait(const struct window *reached, const struct window *fenced) {
    int got = -1;
    MPI_Win_fence(0, fenced->win);
    MPI_Put(ONE(five), CELL(fenced, 10), fenced->win);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, reached->win);
        MPI_Fetch_and_op(&five, &got, MPI_INT, PLACE(reached, 11), MPI_SUM, reached->win);
        MPI_Win_unlock(right, reached->win);
        REQUIRE(got == 100 * right + 11);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, fenced->win);
    REQUIRE(fenced->cells[10] == 5);
}

static void wait_for_both_kinds(const struct window *both) {
    int got[2] = {0}, index;
    MPI_Request requests[2];
    for (int i = 0; i < 2; i++) {
        MPI_Win_lock_all(0, both[i].win);
        MPI_Rget(ONE(got[i]), CELL(&both[i], 12 + i), both[i].win, &requests[i]);
    }
    for (int i = 0; i < 2; i++) {
        MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
        REQUIRE(got[index] == 100 * right + 12 + index);
    }
    REQUIRE(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
    for (int i = 0; i < 2; i++) MPI_Win_unlock_all(both[i].win);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void open_both_kinds(struct window *both) {
    both[ENGINE] = open_window(MPI_WIN_FLAVOR_CREATE, NULL);
    both[HOST] = open_window(MPI_WIN_FLAVOR_CREATE, "off");
    REQUIRE(server_of(both[ENGINE].win) == ENGINE && server_of(both[HOST].win) == HOST);
}

static void both_kinds(void) {
    struct window both[2];
    open_both_kinds(both);
    reach_ranks_that_wait(&both[HOST], &both[ENGINE]);
    reach_ranks_that_wait(&both[ENGINE], &both[HOST]);
    wait_for_both_kinds(both);
    for (int i = 0; i < 2; i++) exercise(&both[i]);
}

/* A checkpoint must not leave out the host's window in silence. */
static void checkpoint(void) {
    struct window both[2];
    osc_state state;
    int class;
    open_both_kinds(both);
    osc_state_create(&state);
    for (int i = 0; i < 2; i++) MPI_Win_set_errhandler(both[i].win, MPI_ERRORS_RETURN);
    MPI_Error_class(osc_state_window(state, "host", both[HOST].win, MPI_INT), &class);
    REQUIRE(class == MPI_ERR_RMA_FLAVOR);
    MPI_Error_class(osc_state_checkpoint(state, "/dev/null/unused"), &class);
    REQUIRE(class == MPI_ERR_ARG);
    REQUIRE(osc_state_window(state, "engine", both[ENGINE].win, MPI_INT) == MPI_SUCCESS);
    MPI_Error_class(osc_state_checkpoint(state, "/dev/null/unused"), &class);
    REQUIRE(class == MPI_ERR_ARG);
    osc_state_free(&state);
    for (int i = 0; i < 2; i++) close_window(&both[i]);
}

/* As a container's filter may. The engine has no other way to share memory. */
static void forbid_memfd_create(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_memfd_create, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

/* The engine fails on rank 1 alone. */
static void refused(void) {
    MPI_Win win;
    MPI_Comm comm;
    MPI_Errhandler handler;
    void *base;
    if (rank == 1) forbid_memfd_create();
    on_host();
    MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
    REQUIRE(handler == MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&handler);

    /* One rank's demand for the engine, or one rank's mistake, makes it an error on all. */
    MPI_Info demand = info_with("osc_engine", rank == 0 ? "on" : NULL);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    REQUIRE(MPI_Win_allocate(BYTES, 1, demand, comm, &base, &win) != MPI_SUCCESS);
    REQUIRE(MPI_Win_allocate(rank == 0 ? -1 : BYTES, 1, MPI_INFO_NULL, comm, &base, &win) != MPI_SUCCESS);
    MPI_Comm_free(&comm);
    MPI_Info_free(&demand);
    expect(HOST, MPI_WIN_FLAVOR_ALLOCATE, NULL);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        {"on-host", on_host},
        {"unshared-on-host", unshared_on_host},
        {"one-put-on-host", one_put_on_host},
        {"off", off},
        {"keys", keys},
        {"both-kinds", both_kinds},
        {"checkpoint", checkpoint},
        {"refused", refused},
    };
    REQUIRE(argc == 2);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    RUN_SCENARIO(argv[1], scenarios);
    MPI_Finalize();
    if (rank == 0) puts("Test passed");
    return 0;
}
