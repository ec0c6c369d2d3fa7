/* Strided put, get and accumulate, read-modify-write and mutexes, through ARMCI-MPI. */
#include <mpi.h>

#include <armci.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(truth) require(truth, #truth)

enum { N = 40, ROWS = 7, COLUMNS = 11, TOP = 3, LEFT = 5, ROUNDS = 20, MAX_RANKS = 16 };

struct part {
    double grid[N][N];
    long counter, guarded;
    int token;
};

static int rank, size;
static struct part *parts[MAX_RANKS];

static void require(int truth, const char *what) {
    if (truth) return;
    fprintf(stderr, "rank %d: not true: %s\n", rank, what);
    exit(3);
}

static double value(int owner, int row, int column) { return 10000 * owner + 100 * row + column; }

static void strided(void) {
    double patch[ROWS][COLUMNS], back[ROWS][COLUMNS] = {{0}}, scale = 2;
    int right = (rank + 1) % size, left = (rank + size - 1) % size;
    int near[] = {sizeof patch[0]}, far[] = {N * sizeof(double)}, count[] = {sizeof patch[0], ROWS};
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < COLUMNS; j++) patch[i][j] = value(rank, i, j);

    ARMCI_PutS(patch, near, &parts[right]->grid[TOP][LEFT], far, count, 1, right);
    ARMCI_Fence(right);
    ARMCI_GetS(&parts[right]->grid[TOP][LEFT], far, back, near, count, 1, right);
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < COLUMNS; j++) REQUIRE(back[i][j] == patch[i][j]);
    ARMCI_Barrier();
    for (int target = 0; target < size; target++)
        ARMCI_AccS(ARMCI_ACC_DBL, &scale, patch, near, &parts[target]->grid[TOP][LEFT], far, count, 1, target);
    ARMCI_Barrier();

    ARMCI_Access_begin(parts[rank]);
    for (int i = -TOP; i < N - TOP; i++) {
        for (int j = -LEFT; j < N - LEFT; j++) {
            double want = value(left, i, j);
            for (int origin = 0; origin < size; origin++) want += scale * value(origin, i, j);
            REQUIRE(parts[rank]->grid[TOP + i][LEFT + j] == (i >= 0 && i < ROWS && j >= 0 && j < COLUMNS ? want : 0));
        }
    }
    ARMCI_Access_end(parts[rank]);
}

static void read_modify_write(void) {
    long sums[2] = {0}, draws = (long)ROUNDS * size;
    int token = rank + 1;
    ARMCI_Create_mutexes(1);
    for (int round = 0; round < ROUNDS; round++) {
        long ticket;
        ARMCI_Rmw(ARMCI_FETCH_AND_ADD_LONG, &ticket, &parts[0]->counter, 1, 0);
        sums[0] += ticket;
        ARMCI_Rmw(ARMCI_SWAP, &token, &parts[0]->token, 0, 0);
        if (round >= 3) continue;
        ARMCI_Lock(0, 0);
        ARMCI_PutValueLong(ARMCI_GetValueLong(&parts[0]->guarded, 0) + 1, &parts[0]->guarded, 0);
        ARMCI_Fence(0);
        ARMCI_Unlock(0, 0);
    }
    ARMCI_Barrier();
    sums[1] = token + (rank == 0 ? ARMCI_GetValueInt(&parts[0]->token, 0) : 0);
    MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    REQUIRE(sums[0] == draws * (draws - 1) / 2);
    REQUIRE(sums[1] == size * (size + 1) / 2);
    REQUIRE(ARMCI_GetValueLong(&parts[0]->guarded, 0) == 3 * size);
    ARMCI_Destroy_mutexes();
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    REQUIRE(size <= MAX_RANKS);
    ARMCI_Init();
    ARMCI_Malloc((void **)parts, sizeof(struct part));
    ARMCI_Access_begin(parts[rank]);
    *parts[rank] = (struct part){0};
    ARMCI_Access_end(parts[rank]);
    ARMCI_Barrier();
    strided();
    read_modify_write();
    ARMCI_Barrier();
    ARMCI_Free(parts[rank]);
    ARMCI_Finalize();
    MPI_Finalize();
    if (rank == 0) puts("Test passed");
    return 0;
}
