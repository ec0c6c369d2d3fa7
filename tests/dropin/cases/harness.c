/* usage: cases [--slow] [--after NAME] [PREFIX...]
 *
 * Prints `start NAME`, then `pass NAME`, `FAIL NAME` or `skip NAME: why`, and `done` at the end. */
#include "harness.h"

#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <unistd.h>

enum { MAX_CASES = 1024, MAX_REPORTS = 5, DEADLINE = 120, SLOW_DEADLINE = 600 };

static struct entry {
    char name[96];
    void (*plain)(void);
    void (*flavoured)(struct window *);
    enum flavour flavour;
} cases[MAX_CASES];
static int case_count;

int rank, left, right;
static const char *current = "set-up", *skipped;
static _Thread_local char activity[160];
static atomic_int failures;
static struct window windows[FLAVOURS];

void enrol(const char *file, const char *name, void (*plain)(void), void (*flavoured)(struct window *)) {
    static const char *const suffixes[] = {"/create", "/create+alloc_mem", "/allocate",
                                           "/shared", "/dynamic",          "/dynamic+alloc_mem"};
    const char *slash = strrchr(file, '/'), *stem = slash ? slash + 1 : file;
    EACH (flavour, plain ? 1 : FLAVOURS) {
        if (case_count == MAX_CASES) abort();
        struct entry *entry = &cases[case_count++];
        *entry = (struct entry){.plain = plain, .flavoured = flavoured, .flavour = flavour};
        snprintf(entry->name, sizeof entry->name, "%.*s.%s%s", (int)strcspn(stem, "."), stem, name,
                 plain ? "" : suffixes[flavour]);
    }
}

bool equal(const char *file, int line, const char *what, long long got, long long want) {
    if (got != want && failures++ < MAX_REPORTS)
        fprintf(stderr, "# %s, rank %d, %s:%d: %s is %lld, not %lld %s\n", current, rank, file, line, what, got, want,
                activity);
    return got == want;
}

void doing(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(activity, sizeof activity, format, arguments);
    va_end(arguments);
}

void skip(const char *why) { skipped = why; }

static void overdue(int signal_number) {
    static const char text[] = "# the case has passed its deadline\n";
    _exit(write(STDERR_FILENO, text, sizeof text - 1) < 0 ? 1 : 128 + signal_number);
}

static void run_flavoured(const struct entry *entry) {
    if (entry->flavour == SHARED && several_nodes()) {
        skip("the ranks are on several nodes");
        return;
    }
    struct window *w = &windows[entry->flavour];
    if (!w->base) *w = open_window(entry->flavour, WINDOW_BYTES);
    MPI_Win_set_errhandler(w->win, MPI_ERRORS_ARE_FATAL);
    memset(w->base, 0, WINDOW_BYTES);
    settle(w);
    entry->flavoured(w);
}

static bool run(const struct entry *entry, bool slow) {
    current = entry->name, skipped = NULL, activity[0] = 0;
    failures = 0;
    if (rank == 0) printf("start %s\n", current);
    alarm(slow ? SLOW_DEADLINE : DEADLINE);
    double started = MPI_Wtime();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    if (entry->plain)
        entry->plain();
    else
        run_flavoured(entry);
    bool failed = total(failures) != 0;
    if (rank == 0 && skipped && !failed)
        printf("skip %s: %s\n", current, skipped);
    else if (rank == 0)
        printf("%s %s (%.2f s)\n", failed ? "FAIL" : "pass", current, MPI_Wtime() - started);
    return !failed;
}

static bool is_chosen(const char *name, char *const *prefixes) {
    if (!*prefixes) return true;
    for (; *prefixes; prefixes++)
        if (strncmp(name, *prefixes, strlen(*prefixes)) == 0) return true;
    return false;
}

int main(int argc, char **argv) {
    signal(SIGALRM, overdue);
    alarm(DEADLINE);
    int size, provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size != RANKS || provided != MPI_THREAD_MULTIPLE) {
        fprintf(stderr, "# the cases need %d ranks and MPI_THREAD_MULTIPLE\n", RANKS);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    left = (rank + RANKS - 1) % RANKS, right = (rank + 1) % RANKS;

    char **word = argv + 1;
    bool with_slow = *word && strcmp(*word, "--slow") == 0, passed = true;
    word += with_slow;
    const char *after = *word && strcmp(*word, "--after") == 0 ? word[1] : NULL;
    word += after ? 2 : 0;
    EACH (i, case_count) {
        bool slow = strstr(cases[i].name, ".slow_");
        if (after)
            after = strcmp(after, cases[i].name) ? after : NULL;
        else if (is_chosen(cases[i].name, word) && (with_slow || !slow))
            passed &= run(&cases[i], slow);
    }
    alarm(DEADLINE);
    EACH (flavour, FLAVOURS) {
        if (windows[flavour].base) close_window(&windows[flavour]);
    }
    MPI_Finalize();
    if (rank == 0) puts("done");
    return !passed;
}
