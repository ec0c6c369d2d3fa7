/* The check of the programs that are a job of their own. */
#ifndef REQUIRE_H
#define REQUIRE_H

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(truth) require(truth, __func__, #truth)

static int rank;

static void require(int truth, const char *where, const char *what) {
    if (truth) return;
    fprintf(stderr, "rank %d, %s: not true: %s\n", rank, where, what);
    exit(3);
}

struct scenario {
    const char *name;
    void (*run)(void);
};

#define RUN_SCENARIO(name, scenarios) run_scenario(name, scenarios, sizeof(scenarios) / sizeof *(scenarios))

static inline void run_scenario(const char *name, const struct scenario *scenarios, size_t count) {
    size_t i = 0;
    while (i < count && strcmp(name, scenarios[i].name) != 0) i++;
    REQUIRE(i < count);
    scenarios[i].run();
}

#endif
