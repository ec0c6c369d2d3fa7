/* Scenarios that need a job of their own, because of how it starts or ends. usage: jobs SCENARIO [LEVEL] */

#include "../quirks.h"
#include "require.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static int size;

static MPI_Win allocate(int **cell) {
    MPI_Win win;
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, cell, &win);
    return win;
}

static void pass_round(MPI_Win win, int *cell) {
    *cell = -1;
    MPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    REQUIRE(*cell == (rank + size - 1) % size);
}

/* One window of each flavour. */
static void flavours(void) {
    int own = 0, *cells[3] = {&own}, found;
    MPI_Win wins[4];
    MPI_Win_create(&own, sizeof own, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &wins[0]);
    wins[1] = allocate(&cells[1]);
    MPI_Win_allocate_shared(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &cells[2], &wins[2]);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &wins[3]);
    for (int i = 0; i < 4; i++) {
        char paths[64];
        MPI_Info info;
        if (i < 3) pass_round(wins[i], cells[i]);
        MPI_Win_get_info(wins[i], &info);
        MPI_Info_get(info, "osc_transport", sizeof paths - 1, paths, &found);
        REQUIRE(found);
        MPI_Info_free(&info);
        MPI_Win_free(&wins[i]);
    }
}

/* Known numbers of calls for the report, through each way into the engine. Most go to a window over the stack. */
static void counted(void) {
    int own[8] = {0}, data[8] = {0}, old, right = (rank + 1) % size, *cell;
    void *block;
    MPI_Datatype gaps;
    MPI_Request request;
    MPI_Win private, mapped = allocate(&cell);
    MPI_Type_vector(2, 1, 2, MPI_INT, &gaps), MPI_Type_commit(&gaps);
    MPI_Win_create(own, sizeof own, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &private);
    MPI_Alloc_mem(1000, MPI_INFO_NULL, &block), MPI_Free_mem(block);
    MPI_Win_lock_all(0, private), MPI_Win_lock_all(0, mapped);
    for (int i = 0; i < 10; i++) MPI_Put(data, 2, MPI_INT, right, 0, 1, gaps, private), MPI_Win_flush(right, private);
    MPI_Put(data, 1, MPI_INT, right, 0, 1, MPI_INT, mapped);
    MPI_Rget(&old, 1, MPI_INT, right, 0, 1, MPI_INT, mapped, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Accumulate(data, 1, MPI_INT, right, 0, 1, MPI_INT, MPI_SUM, mapped);
    MPI_Fetch_and_op(data, &old, MPI_INT, right, 0, MPI_SUM, mapped);
    MPI_Compare_and_swap(data, data + 1, data + 2, MPI_INT, right, 0, mapped);
    MPI_Win_unlock_all(private), MPI_Win_unlock_all(mapped);
    MPI_Type_free(&gaps), MPI_Win_free(&private), MPI_Win_free(&mapped);
}

/* Settings are read at the first window, and not before. */
static void late_setting(void) {
    void *block;
    int *cell, found;
    char paths[64];
    MPI_Info info;
    MPI_Alloc_mem(8, MPI_INFO_NULL, &block), MPI_Free_mem(block);
    setenv("OSC_NODE_PATH", "mailbox", 1);
    MPI_Win win = allocate(&cell);
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, "osc_paths", sizeof paths - 1, paths, &found);
    REQUIRE(found && strstr(paths, "mailbox"));
    MPI_Info_free(&info), MPI_Win_free(&win);
}

/* No window shows that the ranks differ in a setting. */
static void no_window(void) {}

static void fatal(void) {
    int *cell;
    MPI_Win win = allocate(&cell);
    MPI_Win_fence(0, win);
    if (rank == 0) MPI_Put(&rank, 1, MPI_INT, 1, 1000, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
}

static void idle_window(void) {
    int *cell;
    MPI_Win win = allocate(&cell);
    pass_round(win, cell);
}

static void held_lock(void) {
    int *cell;
    MPI_Win win = allocate(&cell);
    MPI_Win_set_name(win, "halo");
    if (rank == 0) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
}

static void named_lapse(void) {
    int *cell;
    MPI_Win win = allocate(&cell);
    MPI_Win_set_name(win, "halo");
    MPI_Win_flush_all(win);
    MPI_Win_free(&win);
}

static int last_words(MPI_Comm comm, int key, void *value, void *extra) {
    (void)comm, (void)key;
    MPI_Win *win = value;
    pass_round(*win, extra);
    if (rank == 0) puts("the callback ran");
    return MPI_Win_free(win);
}

/* Libraries free their windows from an attribute of MPI_COMM_SELF, which MPI_Finalize deletes first. */
static void free_in_finalize(void) {
    static MPI_Win win;
    static int cell;
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, last_words, &key, &cell);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, &win);
    MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
}

static void many_posters(void) {
    int *cell;
    const int one = 1;
    MPI_Win win = allocate(&cell);
    MPI_Group all;
    MPI_Win_get_group(win, &all);
    *cell = 0;
    for (int round = 1; round <= 5; round++) {
        MPI_Win_post(all, 0, win);
        MPI_Win_start(all, 0, win);
        for (int target = 0; target < size; target++)
            MPI_Accumulate(&one, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, win);
        MPI_Win_complete(win);
        MPI_Win_wait(win);
        REQUIRE(*cell == round * size);
    }
    MPI_Group_free(&all);
    MPI_Win_free(&win);
}

/* Rank 1 may open no more descriptors and map no more memory, so a constructor must fail there before long. */
static void exhaustion(void) {
    enum { LIMIT = 64, BYTES = 32 << 20 };
    int *cell, made = 0, fewest, most;
    MPI_Win first = allocate(&cell), wins[LIMIT];
    struct rlimit files, space;
    void *base;
    pass_round(first, cell);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    getrlimit(RLIMIT_NOFILE, &files), getrlimit(RLIMIT_AS, &space);
    if (rank == 1) {
        unsigned long pages = 0;
        FILE *statm = fopen("/proc/self/statm", "r");
        REQUIRE(statm && fscanf(statm, "%lu", &pages) == 1);
        fclose(statm);
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, files.rlim_max});
        setrlimit(RLIMIT_AS, &(struct rlimit){pages * getpagesize() + BYTES / 2, space.rlim_max});
    }
    while (made < LIMIT && MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &wins[made]) == MPI_SUCCESS)
        made++;
    setrlimit(RLIMIT_NOFILE, &files), setrlimit(RLIMIT_AS, &space);
    MPI_Allreduce(&made, &fewest, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    MPI_Allreduce(&made, &most, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    REQUIRE(fewest == most && most < LIMIT);
    pass_round(first, cell);
    while (made) MPI_Win_free(&wins[--made]);
    MPI_Win_free(&first);
    flavours();
}

/* Programs broadcast a handle's Fortran number. Prints the kinds that stay equal after a window on one rank alone. */
static void equal_handles(void) {
    const char *const kinds[] = {"window", "communicator", "datatype", "operator", "keyval", "earlier communicator"};
    int *cell, mine[6], least[6], most[6];
    MPI_Win win;
    MPI_Comm comm;
    MPI_Datatype type;
    MPI_Op op;
    if (rank == 0) {
        MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_SELF, &cell, &win);
        MPI_Type_vector(1, 1, 2, MPI_INT, &type), MPI_Type_commit(&type);
        MPI_Win_fence(0, win), MPI_Put(&rank, 1, type, 0, 0, 1, type, win), MPI_Win_fence(0, win);
        MPI_Type_free(&type), MPI_Win_free(&win);
    }
    /* A handle that is made beside such a rank's communicator must not be kept, nor one that only some may keep. */
    if (rank == 0) MPI_Comm_dup(MPI_COMM_SELF, &comm);
    win = allocate(&cell);
    MPI_Win_free(&win);
    if (rank == 0) MPI_Comm_free(&comm);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    mine[5] = MPI_Comm_c2f(comm);
    MPI_Comm_free(&comm);
    win = allocate(&cell);
    if (rank == 0) (void)MPI_Win_c2f(win);
    MPI_Win_free(&win);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    win = allocate(&cell);
    MPI_Type_contiguous(2, MPI_INT, &type);
    MPI_Op_create((MPI_User_function *)abort, 1, &op);
    mine[0] = MPI_Win_c2f(win), mine[1] = MPI_Comm_c2f(comm), mine[2] = MPI_Type_c2f(type), mine[3] = MPI_Op_c2f(op);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &mine[4], NULL);
    MPI_Allreduce(mine, least, 6, MPI_INT, MPI_MIN, comm), MPI_Allreduce(mine, most, 6, MPI_INT, MPI_MAX, comm);
    for (int i = 0; i < 6; i++)
        if (rank == 0 && least[i] == most[i]) printf("equal %s\n", kinds[i]);
    MPI_Op_free(&op), MPI_Type_free(&type), MPI_Comm_free(&comm), MPI_Win_free(&win);
}

/* Adds each shared mapping whose file still has a name. */
static void list_named_mappings(char *list, size_t room) {
    char line[512];
    FILE *maps = fopen("/proc/self/maps", "r");
    REQUIRE(maps != NULL);
    while (fgets(line, sizeof line, maps)) {
        const char *path = strchr(line, '/');
        if (path && strstr(line, " rw-s ") && !strstr(path, "(deleted)") && !strstr(list, path))
            strncat(list, path, room - strlen(list) - 1);
    }
    fclose(maps);
}

/* Rank 1 is killed while windows come and go. Each rank prints its pid, for the caller to see that it has gone. */
static void killed(void) {
    static char before[1 << 14], after[1 << 14];
    int *cell;
    MPI_Barrier(MPI_COMM_WORLD);
    list_named_mappings(before, sizeof before);
    MPI_Win win = allocate(&cell);
    pass_round(win, cell);
    strcpy(after, before);
    list_named_mappings(after, sizeof after);
    /* Memory with no name cannot be left behind, whenever the kill comes. */
    REQUIRE(strcmp(before, after) == 0);
    printf("pid %d\n", getpid());
    fflush(stdout);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
        timer_t timer;
        timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL}, &timer);
        timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 50000000}, NULL);
    }
    for (;;) flavours();
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        {"flavours", flavours},
        {"counted", counted},
        {"late-setting", late_setting},
        {"no-window", no_window},
        {"fatal", fatal},
        {"idle-window", idle_window},
        {"held-lock", held_lock},
        {"named-lapse", named_lapse},
        {"free-in-finalize", free_in_finalize},
        {"many-posters", many_posters},
        {"exhaustion", exhaustion},
        {"equal-handles", equal_handles},
        {"killed", killed},
    };
    const int levels[] = {MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED};
    int provided;
    REQUIRE(argc > 1);
    if (argc > 2)
        MPI_Init_thread(NULL, NULL, levels[atoi(argv[2]) % 3], &provided);
    else
        MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    RUN_SCENARIO(argv[1], scenarios);
    MPI_Finalize();
    if (rank == 0) puts("Test passed");
    return 0;
}
