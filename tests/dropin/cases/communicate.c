/* The ten communication calls, under every kind of epoch. */
#include "harness.h"

FLAVOURED(the_engine_is_in_use) {
    const char *transport = several_nodes() ? "shm,fabric" : fabric_forced() && w->flavour != SHARED ? "fabric" : "shm";
    CHECK(strcmp(window_info(w->win, "osc_transport"), transport) == 0);
    bool shareable =
        w->flavour == ALLOCATE || w->flavour == CREATE_ALLOC_MEM || (w->flavour == CREATE && getenv("OSC_REMAP"));
    if (shareable && !fabric_forced() && !getenv("OSC_NODE_PATH"))
        CHECK(strstr(window_info(w->win, "osc_paths"), "mapped"));
}

FLAVOURED(every_call_in_every_epoch) {
    long *mine = w->base;
    EACH (sync, SYNCS) {
        doing("(sync %d)", sync);
        EACH (i, 12) mine[i] = 1000 * rank + i;
        long value = 7 + rank, there = 1000 * right, match = there + 5, got[12] = {0};
        MPI_Aint to[12];
        EACH (i, 12) to[i] = at(w, right, i * sizeof(long));
        begin(w, sync);
        MPI_Put(&value, 1, MPI_LONG, right, to[0], 1, MPI_LONG, w->win);
        MPI_Get(&got[1], 1, MPI_LONG, right, to[1], 1, MPI_LONG, w->win);
        MPI_Accumulate(&value, 1, MPI_LONG, right, to[2], 1, MPI_LONG, MPI_SUM, w->win);
        MPI_Get_accumulate(&value, 1, MPI_LONG, &got[3], 1, MPI_LONG, right, to[3], 1, MPI_LONG, MPI_SUM, w->win);
        MPI_Fetch_and_op(&value, &got[4], MPI_LONG, right, to[4], MPI_SUM, w->win);
        MPI_Compare_and_swap(&value, &match, &got[5], MPI_LONG, right, to[5], w->win);
        MPI_Compare_and_swap(&value, &match, &got[6], MPI_LONG, right, to[6], w->win);
        if (sync >= LOCK_EXCLUSIVE) {
            MPI_Request requests[4];
            MPI_Rput(&value, 1, MPI_LONG, right, to[7], 1, MPI_LONG, w->win, &requests[0]);
            MPI_Rget(&got[8], 1, MPI_LONG, right, to[8], 1, MPI_LONG, w->win, &requests[1]);
            MPI_Raccumulate(&value, 1, MPI_LONG, right, to[9], 1, MPI_LONG, MPI_SUM, w->win, &requests[2]);
            MPI_Rget_accumulate(&value, 1, MPI_LONG, &got[10], 1, MPI_LONG, right, to[10], 1, MPI_LONG, MPI_SUM, w->win,
                                &requests[3]);
            EACH (i, 4) finish(&requests[i]);
            EQUAL(got[8], there + 8);
            EQUAL(got[10], there + 10);
        }
        end(w, sync);
        EQUAL(got[1], there + 1);
        for (int i = 3; i <= 6; i++) EQUAL(got[i], there + i);
        const char *effects = sync >= LOCK_EXCLUSIVE ? "=.+++=.=.++." : "=.+++=......";
        EACH (i, 12) EQUAL(mine[i], (effects[i] == '=' ? 0 : 1000 * rank + i) + (effects[i] == '.' ? 0 : 7 + left));
    }
}

/* The lengths straddle the sizes at which a transport is likely to change its method. */
FLAVOURED(every_length_and_odd_offsets) {
    static const int lengths[] = {1, 3, 8, 9, 24, 63, 255, 1025, 4096, 8193, 32769, 65537, 300001, 2100001};
    char *mine = w->base, *out = zeros(WINDOW_BYTES), *back = zeros(WINDOW_BYTES);
    EACH (i, LENGTH(lengths)) {
        int n = lengths[i], offset = 1 + i % 8;
        MPI_Aint to = at(w, right, offset);
        doing("(%d bytes)", n);
        memset(mine, 0, n + 16);
        fill(out + 3, n, n + rank);
        begin(w, LOCK_SHARED);
        MPI_Put(out + 3, n, MPI_BYTE, right, to, n, MPI_BYTE, w->win);
        MPI_Win_flush(right, w->win);
        MPI_Get(back + 5, n, MPI_BYTE, right, to, n, MPI_BYTE, w->win);
        end(w, LOCK_SHARED);
        CHECK(is_filled(mine + offset, n, n + left) && is_filled(back + 5, n, n + rank));
        CHECK(!mine[offset - 1] && !mine[offset + n] && !back[4] && !back[5 + n]);

        fill(out, n, 9 * n + rank);
        begin(w, FENCE);
        MPI_Get_accumulate(out, n, MPI_BYTE, back + 5, n, MPI_BYTE, right, to, n, MPI_BYTE, MPI_REPLACE, w->win);
        end(w, FENCE);
        CHECK(is_filled(mine + offset, n, 9 * n + left) && is_filled(back + 5, n, n + rank));
        CHECK(!mine[offset - 1] && !mine[offset + n] && !back[5 + n]);
    }
    free(out), free(back);
}

FLAVOURED(oneself_as_target) {
    long *mine = w->base, value = 5, got = 0;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, w->win);
    mine[0] = 11;
    MPI_Get(&got, 1, MPI_LONG, rank, at(w, rank, 0), 1, MPI_LONG, w->win);
    MPI_Put(&value, 1, MPI_LONG, rank, at(w, rank, 8), 1, MPI_LONG, w->win);
    MPI_Win_flush(rank, w->win);
    EQUAL(got, 11);
    EQUAL(fetch(w, rank, 8, 2, MPI_SUM), 5);
    MPI_Accumulate(&mine[0], 1, MPI_LONG, rank, at(w, rank, 8), 1, MPI_LONG, MPI_PROD, w->win);
    MPI_Win_unlock(rank, w->win);
    EQUAL(mine[1], 77);
}

static void call_all(const struct window *w, void *buffer, int count, MPI_Datatype type, int target, bool passive) {
    MPI_Aint to = target == MPI_PROC_NULL ? 1 << 30 : at(w, target, 0);
    MPI_Put(buffer, count, type, target, to, count, type, w->win);
    MPI_Get(buffer, count, type, target, to, count, type, w->win);
    MPI_Accumulate(buffer, count, type, target, to, count, type, MPI_SUM, w->win);
    MPI_Get_accumulate(buffer, count, type, buffer, count, type, target, to, count, type, MPI_SUM, w->win);
    if (!passive) return;
    MPI_Request requests[4];
    MPI_Rput(buffer, count, type, target, to, count, type, w->win, &requests[0]);
    MPI_Rget(buffer, count, type, target, to, count, type, w->win, &requests[1]);
    MPI_Raccumulate(buffer, count, type, target, to, count, type, MPI_SUM, w->win, &requests[2]);
    MPI_Rget_accumulate(buffer, count, type, buffer, count, type, target, to, count, type, MPI_SUM, w->win,
                        &requests[3]);
    EACH (i, 4) {
        CHECK(requests[i] != MPI_REQUEST_NULL);
        finish(&requests[i]);
    }
}

FLAVOURED(calls_that_move_nothing) {
    MPI_Datatype empty;
    MPI_Type_contiguous(0, MPI_INT, &empty);
    MPI_Type_commit(&empty);
    int value = 3, other = 4, result = 5;
    fill(w->base, 64, 1);
    EACH (sync, SYNCS) {
        bool passive = sync >= LOCK_EXCLUSIVE;
        begin(w, sync);
        call_all(w, &value, 0, MPI_INT, right, passive);
        call_all(w, NULL, 0, MPI_INT, right, passive);
        call_all(w, &value, 5, empty, right, passive);
        call_all(w, NULL, 5, empty, right, passive);
        call_all(w, &value, 1, MPI_INT, MPI_PROC_NULL, passive);
        MPI_Fetch_and_op(&value, &result, MPI_INT, MPI_PROC_NULL, 0, MPI_SUM, w->win);
        MPI_Compare_and_swap(&value, &other, &result, MPI_INT, MPI_PROC_NULL, 0, w->win);
        end(w, sync);
    }
    CHECK(value == 3 && result == 5 && is_filled(w->base, 64, 1));
    MPI_Type_free(&empty);
}

FLAVOURED(proc_null_can_be_locked) {
    int value = 3;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, MPI_PROC_NULL, 0, w->win);
    call_all(w, &value, 1, MPI_INT, MPI_PROC_NULL, true);
    MPI_Win_flush(MPI_PROC_NULL, w->win);
    MPI_Win_flush_local(MPI_PROC_NULL, w->win);
    MPI_Win_unlock(MPI_PROC_NULL, w->win);
    EQUAL(value, 3);
}

FLAVOURED(no_op_ignores_the_origin) {
    int got[3] = {0};
    MPI_Request request;
    *(int *)w->base = 40 + rank;
    MPI_Aint to = at(w, right, 0);
    begin(w, LOCK_ALL);
    MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, &got[0], 1, MPI_INT, right, to, 1, MPI_INT, MPI_NO_OP, w->win);
    MPI_Rget_accumulate(NULL, 9, MPI_DOUBLE, &got[1], 1, MPI_INT, right, to, 1, MPI_INT, MPI_NO_OP, w->win, &request);
    MPI_Fetch_and_op(NULL, &got[2], MPI_INT, right, to, MPI_NO_OP, w->win);
    finish(&request);
    end(w, LOCK_ALL);
    EACH (i, 3) EQUAL(got[i], 40 + right);
    EQUAL(*(int *)w->base, 40 + rank);
}

/* As in a send and a receive, the receiving side may describe more than arrives. */
FLAVOURED(the_receiving_side_may_be_longer) {
    int *mine = w->base, out[2] = {1, 2}, in[4] = {-1, -1, -1, -1};
    EACH (i, 8) mine[i] = 10 + i;
    begin(w, FENCE);
    MPI_Put(out, 2, MPI_INT, right, at(w, right, 0), 4, MPI_INT, w->win);
    MPI_Get(in, 4, MPI_INT, right, at(w, right, 16), 2, MPI_INT, w->win);
    end(w, FENCE);
    CHECK(mine[0] == 1 && mine[1] == 2 && mine[2] == 12 && mine[3] == 13);
    CHECK(in[0] == 14 && in[1] == 15 && in[2] == -1 && in[3] == -1);
}

enum { REQUESTS = 8, PART = 40000 };

static void complete_requests(int way, MPI_Request *requests) {
    MPI_Status statuses[REQUESTS];
    int flag = 0, index, count = 0, indices[REQUESTS];
    switch (way) {
    case 0:
        EACH (i, REQUESTS) MPI_Wait(&requests[i], statuses);
        break;
    case 1: MPI_Waitall(REQUESTS, requests, statuses); break;
    case 2:
        EACH (i, REQUESTS) MPI_Waitany(REQUESTS, requests, &index, statuses);
        break;
    case 3:
        while (count != MPI_UNDEFINED) MPI_Waitsome(REQUESTS, requests, &count, indices, statuses);
        break;
    case 4:
        while (!flag) MPI_Testall(REQUESTS, requests, &flag, statuses);
        break;
    case 5:
        do MPI_Testany(REQUESTS, requests, &index, &flag, statuses);
        while (!flag || index != MPI_UNDEFINED);
        break;
    case 6:
        while (count != MPI_UNDEFINED) MPI_Testsome(REQUESTS, requests, &count, indices, statuses);
        break;
    default:
        EACH (i, REQUESTS) {
            do MPI_Request_get_status(requests[i], &flag, statuses);
            while (!flag);
            MPI_Wait(&requests[i], statuses);
        }
    }
}

FLAVOURED(requests_mix_with_the_hosts_in_every_completion_call) {
    char *parts = zeros(REQUESTS * PART);
    EACH (i, REQUESTS) fill((char *)w->base + i * PART, PART, 10 * rank + i);
    begin(w, LOCK_ALL);
    EACH (way, 8) {
        doing("(way %d)", way);
        MPI_Request requests[REQUESTS];
        int echo = -1;
        memset(parts, 0, REQUESTS * PART);
        MPI_Irecv(&echo, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[0]);
        MPI_Isend(&way, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[1]);
        for (int i = 2; i < REQUESTS; i++)
            MPI_Rget(parts + i * PART, PART, MPI_BYTE, right, at(w, right, i * PART), PART, MPI_BYTE, w->win,
                     &requests[i]);
        complete_requests(way, requests);
        EQUAL(echo, way);
        EACH (i, REQUESTS) CHECK(requests[i] == MPI_REQUEST_NULL);
        for (int i = 2; i < REQUESTS; i++) CHECK(is_filled(parts + i * PART, PART, 10 * right + i));
    }
    end(w, LOCK_ALL);
    free(parts);
}

FLAVOURED(a_request_outlives_its_epoch) {
    long got = 0, value = 9;
    MPI_Request requests[2];
    *(long *)w->base = 70 + rank;
    begin(w, LOCK_EXCLUSIVE);
    MPI_Rget(&got, 1, MPI_LONG, right, at(w, right, 0), 1, MPI_LONG, w->win, &requests[0]);
    MPI_Rput(&value, 1, MPI_LONG, right, at(w, right, 8), 1, MPI_LONG, w->win, &requests[1]);
    end(w, LOCK_EXCLUSIVE);
    EQUAL(got, 70 + right);
    EQUAL(((long *)w->base)[1], 9);
    EACH (i, 2) OK(MPI_Wait(&requests[i], MPI_STATUS_IGNORE));
}

FLAVOURED(local_completion_frees_the_buffer) {
    enum { N = 200000 };
    char *buffer = zeros(N);
    begin(w, LOCK_ALL);
    EACH (way, 6) {
        MPI_Request request;
        MPI_Aint to = at(w, right, way * N);
        fill(buffer, N, way);
        if (way < 2)
            MPI_Put(buffer, N, MPI_BYTE, right, to, N, MPI_BYTE, w->win);
        else if (way < 4)
            MPI_Accumulate(buffer, N, MPI_BYTE, right, to, N, MPI_BYTE, MPI_BOR, w->win);
        else if (way == 4)
            MPI_Rput(buffer, N, MPI_BYTE, right, to, N, MPI_BYTE, w->win, &request);
        else
            MPI_Raccumulate(buffer, N, MPI_BYTE, right, to, N, MPI_BYTE, MPI_BOR, w->win, &request);
        if (way >= 4)
            finish(&request);
        else if (way % 2)
            MPI_Win_flush_local(right, w->win);
        else
            MPI_Win_flush_local_all(w->win);
        memset(buffer, 0xff, N);
    }
    end(w, LOCK_ALL);
    EACH (way, 6) CHECK(is_filled((char *)w->base + way * N, N, way));
    free(buffer);
}

FLAVOURED(many_small_operations_in_one_epoch) {
    enum { N = 10000 };
    int *mine = w->base, *values = zeros(N * sizeof(int)), *got = zeros(N * sizeof(int));
    EACH (i, N) values[i] = i + rank, mine[2 * N + i] = i - rank;
    begin(w, FENCE);
    EACH (i, N) {
        MPI_Put(&values[i], 1, MPI_INT, right, at(w, right, 4 * i), 1, MPI_INT, w->win);
        MPI_Accumulate(&values[i], 1, MPI_INT, right, at(w, right, 4 * N), 1, MPI_INT, MPI_SUM, w->win);
        MPI_Get(&got[i], 1, MPI_INT, right, at(w, right, 4 * (2 * N + i)), 1, MPI_INT, w->win);
    }
    end(w, FENCE);
    EACH (i, N) CHECK(mine[i] == i + left && got[i] == i - right);
    EQUAL(mine[N], N * (N - 1) / 2 + N * left);
    free(values), free(got);
}
