/* What the cases on requests share. */
#ifndef REQUESTS_H
#define REQUESTS_H

#include "harness.h"

/* The origin is on one pretended node, and the other two on the other. */
enum { ORIGIN = 0, TARGET = 2, HOLDER = 3 };

/* Runs `work` on the origin, in a lock on the target that is not granted before `let_go`. Until then no operation can
 * complete. It skips the case where `MPI_Win_lock` itself would wait. */
void behind_a_lock(const struct window *w, void (*work)(const struct window *));
/* The same, and the target runs `meanwhile` between `let_go` and the unlock. */
void behind_a_lock_with(const struct window *w, void (*work)(const struct window *),
                        void (*meanwhile)(const struct window *));
/* The holder unlocks after this, but only once the origin's host has made progress. */
void let_go(void);

/* MPI_STATUSES_IGNORE. GCC takes the constant of MPICH's for an array that is too short. */
extern MPI_Status *const no_statuses;

enum way { WAIT, TEST, WAITALL, TESTALL, WAITANY, TESTANY, WAITSOME, TESTSOME, WAYS };
enum { MOST_REQUESTS = 16 };

/* Completes the requests with one kind of call, and checks that each active one is given once. A status's MPI_ERROR is
 * the code that the program gets for its request. */
void complete_by(enum way way, int count, MPI_Request *requests, MPI_Status *statuses);

#endif
