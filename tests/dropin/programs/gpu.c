/* A GPU program of two ranks, on the stand-ins gpu_runtime.c and gpu_host.c. usage: gpu SCENARIO RUNTIME */

#include "served.h"

enum { BYTES = 64 };

static const char ASSERTED[] = "mpi_assert_memory_alloc_kinds", SUPPORTED[] = "mpi_memory_alloc_kinds";
static const char *runtime_path;

/* The device's buffer, and where its data can be looked at. Null until this rank has loaded the runtime. */
static int *device, *contents;

static void load_runtime(void) {
    void *runtime = dlopen(runtime_path, RTLD_NOW | RTLD_GLOBAL);
    REQUIRE(runtime != NULL);
    device = ((void *(*)(void))dlsym(runtime, "device_buffer"))();
    contents = ((void *(*)(void *))dlsym(runtime, "reachable"))(device);
}

/* Who serves a window to which rank 1 alone gives this key. */
static enum server server_with(const char *key, const char *value) {
    MPI_Win win;
    void *base;
    MPI_Info info = info_with(key, rank == 1 ? value : NULL);
    MPI_Win_allocate(BYTES, 1, info, MPI_COMM_WORLD, &base, &win);
    enum server server = server_of(win);
    MPI_Win_free(&win);
    MPI_Info_free(&info);
    return server;
}

static enum server plain_server(void) { return server_with(ASSERTED, NULL); }

/* Rank 1 puts from its device and gets into it, through a window of ordinary memory. */
static void device_as_origin(MPI_Info info) {
    MPI_Win win;
    int *cells;
    MPI_Win_allocate(BYTES, sizeof(int), info, MPI_COMM_WORLD, &cells, &win);
    cells[0] = 0, cells[1] = 8;
    if (rank == 1) *contents = 7;
    MPI_Win_fence(0, win);
    if (rank == 1) MPI_Put(device, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    if (rank == 1) MPI_Get(device, 1, MPI_INT, 0, 1, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    REQUIRE(rank == 1 ? *contents == 8 : cells[0] == 7);
    MPI_Win_free(&win);
}

/* Rank 0 puts into a window over rank 1's device. */
static void device_as_target(MPI_Info info) {
    MPI_Win win;
    int nine[BYTES / sizeof(int)] = {9};
    MPI_Win_create(rank == 1 ? device : nine, BYTES, sizeof(int), info, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    if (rank == 0) MPI_Put(nine, 1, MPI_INT, 1, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    REQUIRE(rank == 0 || *contents == 9);
    MPI_Win_free(&win);
}

/* The scenarios. */

static void transfers(void) {
    if (rank == 1) load_runtime();
    device_as_origin(MPI_INFO_NULL);
    device_as_target(MPI_INFO_NULL);
}

/* For a host that takes this runtime's buffers. */
static void aware(void) {
    REQUIRE(plain_server() == ENGINE);
    transfers();
    REQUIRE(plain_server() == HOST);
    REQUIRE(server_with(SUPPORTED, "mpi,system") == HOST);
    REQUIRE(server_with(ASSERTED, "mpi,system") == ENGINE);
    REQUIRE(server_with("osc_engine", "on") == ENGINE);
}

/* For a host that does not say so, or for OSC_ENGINE=on. */
static void on_engine(void) {
    load_runtime();
    REQUIRE(plain_server() == ENGINE);
}

/* For a host that does not say so. */
static void hints(void) {
    on_engine();
    REQUIRE(server_with(ASSERTED, "system, mpi:alloc_mem") == ENGINE);
    REQUIRE(server_with(ASSERTED, "system,rocm:device") == HOST);
    REQUIRE(server_with(SUPPORTED, "mpi,system,level_zero") == HOST);
    MPI_Info info = info_with(ASSERTED, "system,cuda:device");
    device_as_origin(info);
    device_as_target(info);
    MPI_Info_free(&info);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        {"transfers", transfers},
        {"aware", aware},
        {"on-engine", on_engine},
        {"hints", hints},
    };
    REQUIRE(argc == 3);
    runtime_path = argv[2];
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    RUN_SCENARIO(argv[1], scenarios);
    MPI_Finalize();
    if (rank == 0) puts("Test passed");
    return 0;
}
