/* Who hears of it when the target refuses a request's operation: here, for memory that is detached under way. */
#include "requests.h"

enum { TAG = 6 };

static int handled, handled_class;
static MPI_Win handled_window;

/* cppcheck-suppress constParameterCallback ; MPI gives the type. */
static void count_errors(MPI_Win *win, int *code, ...) {
    handled++, handled_class = class_of(*code), handled_window = *win;
}

static void check_handled(MPI_Win win, int times) {
    EQUAL(handled, times);
    CHECK(times == 0 || (handled_window == win && handled_class == MPI_ERR_RMA_RANGE));
    handled = 0;
}

/* The communicators' handlers stay fatal, so an error that goes to one of them ends the job. */
static struct window watched_window(void) {
    MPI_Errhandler handler;
    struct window w = open_window(DYNAMIC, 8);
    *(long *)w.base = 44;
    MPI_Win_create_errhandler(count_errors, &handler);
    MPI_Win_set_errhandler(w.win, handler);
    MPI_Errhandler_free(&handler);
    handled = 0;
    return w;
}

static MPI_Request rget(const struct window *w, MPI_Aint offset, long *value) {
    MPI_Request request = MPI_REQUEST_NULL;
    OK(MPI_Rget(value, 1, MPI_LONG, TARGET, at(w, TARGET, offset), 1, MPI_LONG, w->win, &request));
    return request;
}

static long doomed;
static MPI_Aint doomed_address;

static MPI_Request refused_rget(const struct window *w) {
    static long sink;
    MPI_Request request = MPI_REQUEST_NULL;
    OK(MPI_Rget(&sink, 1, MPI_LONG, TARGET, doomed_address, 1, MPI_LONG, w->win, &request));
    return request;
}

static void detach_doomed(const struct window *w) { OK(MPI_Win_detach(w->win, &doomed)); }

static void with_a_detach(const struct window *w, void (*work)(const struct window *)) {
    /* On the node the case is skipped, and nothing would detach it. */
    if (rank == TARGET && is_remote(w, ORIGIN, TARGET)) OK(MPI_Win_attach(w->win, &doomed, sizeof doomed));
    MPI_Get_address(&doomed, &doomed_address);
    MPI_Bcast(&doomed_address, 1, MPI_AINT, TARGET, MPI_COMM_WORLD);
    behind_a_lock_with(w, work, detach_doomed);
}

static enum way way;

static void on_a_watched_window(void (*work)(const struct window *), int times) {
    struct window w = watched_window();
    EACH (i, times) way = i, with_a_detach(&w, work);
    close_window(&w);
    check_handled(w.win, 0);
}

static void two_of_five_fail(const struct window *w) {
    long got = 0;
    MPI_Status statuses[5];
    MPI_Request r[5] = {MPI_REQUEST_NULL, refused_rget(w), rget(w, 0, &got), refused_rget(w)};
    MPI_Irecv(NULL, 0, MPI_BYTE, rank, TAG, MPI_COMM_WORLD, &r[0]);
    MPI_Isend(NULL, 0, MPI_BYTE, rank, TAG, MPI_COMM_WORLD, &r[4]);
    let_go();
    complete_by(way, 5, r, statuses);
    EACH (i, 5) FAILS(statuses[i].MPI_ERROR, i % 2 ? MPI_ERR_RMA_RANGE : MPI_SUCCESS);
    EQUAL(got, 44);
    OK(MPI_Win_flush(TARGET, w->win));
    check_handled(w->win, 2);
}

CASE(the_call_that_completes_a_request_reports_it_once) { on_a_watched_window(two_of_five_fail, WAYS); }

static void look_then_wait(const struct window *w) {
    int flag = 0;
    MPI_Request request = refused_rget(w);
    let_go();
    OK(MPI_Win_flush(TARGET, w->win));
    OK(MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE));
    CHECK(flag);
    check_handled(w->win, 0);
    if (way == 0) FAILS(MPI_Waitall(1, &request, no_statuses), MPI_ERR_IN_STATUS);
    if (way == 1) FAILS(MPI_Request_free(&request), MPI_ERR_RMA_RANGE);
    CHECK(request == MPI_REQUEST_NULL);
    check_handled(w->win, 1);
}

CASE(a_flush_and_a_look_leave_the_error_with_the_request) { on_a_watched_window(look_then_wait, 2); }

static void free_then_flush(const struct window *w) {
    MPI_Request request = refused_rget(w);
    OK(MPI_Request_free(&request));
    let_go();
    if (way == 0) FAILS(MPI_Win_flush(TARGET, w->win), MPI_ERR_RMA_RANGE);
    if (way == 1) FAILS(MPI_Win_flush_local(TARGET, w->win), MPI_ERR_RMA_RANGE);
    if (way == 2) FAILS(MPI_Win_flush_all(w->win), MPI_ERR_RMA_RANGE);
    if (way == 3) FAILS(MPI_Win_flush_local_all(w->win), MPI_ERR_RMA_RANGE);
    if (way == 4) {
        FAILS(MPI_Win_unlock(TARGET, w->win), MPI_ERR_RMA_RANGE);
        OK(MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, w->win));
    }
    OK(MPI_Win_flush(TARGET, w->win));
    check_handled(w->win, 1);
}

CASE(a_flush_reports_for_a_freed_request) { on_a_watched_window(free_then_flush, 5); }

static MPI_Request unwaited;

static void leave_unwaited(const struct window *w) {
    unwaited = refused_rget(w);
    let_go();
}

CASE(an_error_outlasts_its_window) {
    unwaited = MPI_REQUEST_NULL;
    struct window w = watched_window();
    const MPI_Win win = w.win;
    with_a_detach(&w, leave_unwaited);
    const bool has_one = unwaited != MPI_REQUEST_NULL;
    check_handled(win, 0);
    close_window(&w);
    check_handled(win, has_one);
    FAILS(MPI_Wait(&unwaited, MPI_STATUS_IGNORE), has_one ? MPI_ERR_RMA_RANGE : MPI_SUCCESS);
    check_handled(win, 0);
}

static void the_hosts_request_fails(const struct window *w) {
    long got = 0;
    char room;
    MPI_Status statuses[2];
    MPI_Request r[2] = {rget(w, 0, &got)};
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Irecv(&room, 1, MPI_CHAR, 1, TAG, MPI_COMM_WORLD, &r[1]);
    let_go();
    OK(MPI_Win_flush(TARGET, w->win));
    /* With threads, Open MPI 4.1's own MPI_Waitall hangs on a request that has failed before the call. */
    int code = MPI_SUCCESS;
    for (int flag = 0; !flag && code == MPI_SUCCESS;) code = MPI_Testall(2, r, &flag, statuses);
    FAILS(code, MPI_ERR_IN_STATUS);
    OK(statuses[0].MPI_ERROR);
    FAILS(statuses[1].MPI_ERROR, MPI_ERR_TRUNCATE);
    CHECK(got == 44 && r[0] == MPI_REQUEST_NULL);
}

CASE(an_error_of_the_hosts_leaves_ours_complete) {
    if (rank == 1 && (fabric_forced() || several_nodes())) MPI_Send("long", 4, MPI_CHAR, ORIGIN, TAG, MPI_COMM_WORLD);
    on_a_watched_window(the_hosts_request_fails, 1);
}
