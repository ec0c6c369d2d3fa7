/* The check of the programs that are a job of their own. */
#ifndef REQUIRE_H
#define REQUIRE_H

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(truth) require(truth, __func__, #truth)

static int rank;

static void require(int truth, const char *where, const char *what) {
    if (truth) return;
    fprintf(stderr, "rank %d, %s: not true: %s\n", rank, where, what);
    exit(3);
}

#endif
