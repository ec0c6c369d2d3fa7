/* What the cases share: waiting, test data, windows and epochs. */
#include "harness.h"

#include <sched.h>

enum { SIGNAL_TAG = 77 };

int class_of(int code) {
    int class = MPI_SUCCESS;
    if (code != MPI_SUCCESS) MPI_Error_class(code, &class);
    return class;
}

void finish(MPI_Request *request) {
    for (int done = 0; MPI_Test(request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done;) sched_yield();
}

void barrier(void) {
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    finish(&request);
}

long total(long mine) {
    long sum = 0;
    MPI_Request request;
    MPI_Iallreduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD, &request);
    finish(&request);
    return sum;
}

void tell(int peer) { MPI_Send(NULL, 0, MPI_BYTE, peer, SIGNAL_TAG, MPI_COMM_WORLD); }

void hear(int peer) {
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_BYTE, peer, SIGNAL_TAG, MPI_COMM_WORLD, &request);
    finish(&request);
}

bool several_nodes(void) { return getenv("OSC_NODE") != NULL; }

bool fabric_forced(void) {
    const char *transport = getenv("OSC_TRANSPORT");
    return transport && strcmp(transport, "fabric") == 0;
}

void *zeros(size_t bytes) {
    void *memory = calloc(bytes + 1, 1);
    if (!memory) abort();
    return memory;
}

/* SplitMix64. */
uint64_t next_random(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

void fill(void *bytes, size_t length, uint64_t seed) {
    for (size_t i = 0; i < length; i += 8) {
        uint64_t word = next_random(&seed);
        memcpy((char *)bytes + i, &word, length - i < 8 ? length - i : 8);
    }
}

bool is_filled(const void *bytes, size_t length, uint64_t seed) {
    for (size_t i = 0; i < length; i += 8) {
        uint64_t word = next_random(&seed);
        if (memcmp((const char *)bytes + i, &word, length - i < 8 ? length - i : 8)) return false;
    }
    return true;
}

MPI_Group group_of(int count, const int *ranks) {
    MPI_Group world, group;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, count, ranks, &group);
    MPI_Group_free(&world);
    return group;
}

MPI_Info info_of(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

const char *window_info(MPI_Win win, const char *key) {
    static char value[256];
    MPI_Info info;
    int found;
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, key, sizeof value - 1, value, &found);
    MPI_Info_free(&info);
    return found ? value : "";
}

struct window open_window(enum flavour flavour, MPI_Aint bytes) {
    struct window w = {.flavour = flavour};
    if (flavour == CREATE || flavour == DYNAMIC) w.base = zeros(bytes);
    if (flavour == CREATE_ALLOC_MEM || flavour == DYNAMIC_ALLOC_MEM) MPI_Alloc_mem(bytes, MPI_INFO_NULL, &w.base);
    if (flavour == ALLOCATE) {
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.base, &w.win);
    } else if (flavour == SHARED) {
        MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.base, &w.win);
    } else if (flavour < DYNAMIC) {
        MPI_Win_create(w.base, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
    } else {
        MPI_Aint address;
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
        MPI_Win_attach(w.win, w.base, bytes);
        MPI_Get_address(w.base, &address);
        MPI_Allgather(&address, 1, MPI_AINT, w.start, 1, MPI_AINT, MPI_COMM_WORLD);
    }
    return w;
}

void close_window(struct window *w) {
    if (w->flavour >= DYNAMIC) {
        barrier();
        MPI_Win_detach(w->win, w->base);
    }
    MPI_Win_free(&w->win);
    if (w->flavour == CREATE || w->flavour == DYNAMIC) free(w->base);
    if (w->flavour == CREATE_ALLOC_MEM || w->flavour == DYNAMIC_ALLOC_MEM) MPI_Free_mem(w->base);
}

bool is_remote(const struct window *w, int origin, int target) {
    if (w->flavour == SHARED || origin == target) return false;
    return fabric_forced() || (several_nodes() && origin / 2 != target / 2);
}

void settle(const struct window *w) {
    barrier();
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, w->win);
    MPI_Win_sync(w->win);
    MPI_Win_unlock(rank, w->win);
    barrier();
}

long fetch(const struct window *w, int target, MPI_Aint offset, long operand, MPI_Op op) {
    long old = 0;
    MPI_Fetch_and_op(&operand, &old, MPI_LONG, target, at(w, target, offset), op, w->win);
    MPI_Win_flush(target, w->win);
    return old;
}

void begin(const struct window *w, enum sync sync) {
    if (sync == FENCE || sync == FENCE_ASSERTED) {
        MPI_Win_fence(sync == FENCE ? 0 : MPI_MODE_NOPRECEDE, w->win);
    } else if (sync == PSCW || sync == PSCW_NOCHECK) {
        MPI_Group origins = group_of(1, &left), targets = group_of(1, &right);
        int assertion = sync == PSCW ? 0 : MPI_MODE_NOCHECK;
        MPI_Win_post(origins, assertion, w->win);
        if (assertion) barrier();
        MPI_Win_start(targets, assertion, w->win);
        /* The epochs must outlive their groups. */
        MPI_Group_free(&origins);
        MPI_Group_free(&targets);
    } else {
        int assertion = sync == LOCK_NOCHECK || sync == LOCK_ALL_NOCHECK ? MPI_MODE_NOCHECK : 0;
        settle(w);
        if (sync >= LOCK_ALL)
            MPI_Win_lock_all(assertion, w->win);
        else
            MPI_Win_lock(sync == LOCK_SHARED ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, right, assertion, w->win);
    }
}

void end(const struct window *w, enum sync sync) {
    if (sync == FENCE || sync == FENCE_ASSERTED) {
        MPI_Win_fence(sync == FENCE ? 0 : MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOSUCCEED, w->win);
    } else if (sync == PSCW || sync == PSCW_NOCHECK) {
        MPI_Win_complete(w->win);
        if (sync == PSCW)
            MPI_Win_wait(w->win);
        else
            for (int done = 0; MPI_Win_test(w->win, &done) == MPI_SUCCESS && !done;) sched_yield();
    } else {
        if (sync >= LOCK_ALL)
            MPI_Win_unlock_all(w->win);
        else
            MPI_Win_unlock(right, w->win);
        settle(w);
    }
}
