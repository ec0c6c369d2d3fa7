/* MPI_Alloc_mem and MPI_Free_mem. */
#include "harness.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

CASE(blocks_are_aligned_and_apart) {
    enum { N = 200 };
    char *blocks[N];
    EACH (round, 2) {
        EACH (i, N) {
            MPI_Alloc_mem(i * i, MPI_INFO_NULL, &blocks[i]);
            EQUAL((uintptr_t)blocks[i] % _Alignof(max_align_t), 0);
            fill(blocks[i], i * i, i);
        }
        EACH (n, N) {
            int i = n * 7 % N;
            CHECK(is_filled(blocks[i], i * i, i));
            MPI_Free_mem(blocks[i]);
        }
    }
}

static long resident_pages(const char *start, size_t bytes) {
    const size_t page = getpagesize(), skipped = -(uintptr_t)start % page, pages = (bytes - skipped) / page;
    unsigned char *states = zeros(pages);
    long resident = 0;
    EQUAL(mincore((void *)(start + skipped), pages * page, states), 0);
    EACH (i, pages) resident += states[i] & 1;
    free(states);
    return resident;
}

/* Earlier cases may have left pages for reuse, but not this many. */
CASE(untouched_memory_has_no_pages) {
    const size_t bytes = 512 << 20;
    const long most = bytes / getpagesize() / 2;
    char *block;
    MPI_Alloc_mem(bytes, MPI_INFO_NULL, &block);
    block[bytes / 2] = 1;
    CHECK(resident_pages(block, bytes) > 0 && resident_pages(block, bytes) < most);
    MPI_Free_mem(block);
    /* A provider that pins memory touches all of a window. */
    if (getenv("OSC_PROVIDER")) return;
    struct window w = open_window(ALLOCATE, rank ? 8 : bytes);
    if (rank == 0) CHECK(resident_pages(w.base, bytes) < most);
    close_window(&w);
}

static void ignore(int signal_number) { (void)signal_number; }

/* On Linux 6.1 any signal undoes a reservation of pages, so a large one would never end. */
CASE(allocation_ends_under_a_profilers_timer) {
    enum { BYTES = 256 << 20 };
    const struct timespec tick = {.tv_nsec = 5000000};
    timer_t timer;
    char *block;
    signal(SIGUSR1, ignore);
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1}, &timer);
    timer_settime(timer, 0, &(struct itimerspec){tick, tick}, NULL);
    OK(MPI_Alloc_mem(BYTES, MPI_INFO_NULL, &block));
    block[0] = block[BYTES - 1] = 1;
    OK(MPI_Free_mem(block));
    timer_delete(timer);
}

CASE(a_minimum_alignment) {
    MPI_Info info = info_of("mpi_minimum_memory_alignment", "4096");
    MPI_Info_set(info, "no_such_hint", "true");
    void *blocks[3];
    EACH (i, 3) MPI_Alloc_mem(5, info, &blocks[i]);
    EACH (i, 3) EQUAL((uintptr_t)blocks[i] % 4096, 0), MPI_Free_mem(blocks[i]);
    MPI_Info_free(&info);
}

CASE(it_is_good_for_ordinary_sends) {
    for (int bytes = 8; bytes <= 8 << 20; bytes *= 32) {
        char *out, *in;
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &out), MPI_Alloc_mem(bytes, MPI_INFO_NULL, &in);
        fill(out, bytes, bytes + rank);
        MPI_Sendrecv(out, bytes, MPI_BYTE, right, 0, in, bytes, MPI_BYTE, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(is_filled(in, bytes, bytes + left));
        MPI_Free_mem(out), MPI_Free_mem(in);
    }
}

CASE(free_mem_accepts_the_hosts_own) {
    /* The host library is the one that has a call which the drop-in leaves alone. */
    Dl_info host = {0};
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "PMPI_Get_version"), &host));
    void *library = dlopen(host.dli_fname, RTLD_LAZY | RTLD_NOLOAD), *block = NULL;
    int (*allocate)(MPI_Aint, MPI_Info, void *) = dlsym(library, "PMPI_Alloc_mem");
    CHECK(allocate != dlsym(RTLD_DEFAULT, "PMPI_Alloc_mem"));
    OK(allocate(1000, MPI_INFO_NULL, &block));
    OK(MPI_Free_mem(block));
    dlclose(library);
}

CASE(a_window_over_the_middle_of_a_block) {
    char *block;
    MPI_Win win;
    MPI_Alloc_mem(10000, MPI_INFO_NULL, &block);
    memset(block, '.', 10000);
    MPI_Win_create(block + 4097 + rank, 3, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put("abc", 3, MPI_CHAR, right, 0, 3, MPI_CHAR, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    EQUAL(memcmp(block + 4096 + rank, ".abc.", 5), 0);
    MPI_Free_mem(block);
}

CASE(misuse) {
    char *block;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    int class = class_of(MPI_Alloc_mem(-1, MPI_INFO_NULL, &block));
    CHECK(class == MPI_ERR_SIZE || class == MPI_ERR_ARG);
    OK(MPI_Alloc_mem(256, MPI_INFO_NULL, &block));
    FAILS(MPI_Free_mem(block + 64), MPI_ERR_BASE);
    OK(MPI_Free_mem(block));
}
