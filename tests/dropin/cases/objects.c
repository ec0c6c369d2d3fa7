/* What hangs on a window: attributes, group, name, info and error handler. */
#include "harness.h"

static void *attribute(MPI_Win win, int key) {
    void *value = NULL;
    int found = 0;
    MPI_Win_get_attr(win, key, &value, &found);
    CHECK(found);
    return value;
}

FLAVOURED(predefined_attributes) {
    const int flavours[] = {MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_CREATE,  MPI_WIN_FLAVOR_ALLOCATE,
                            MPI_WIN_FLAVOR_SHARED, MPI_WIN_FLAVOR_DYNAMIC, MPI_WIN_FLAVOR_DYNAMIC};
    bool dynamic = w->flavour >= DYNAMIC;
    /* The pointers must stay good side by side. */
    const MPI_Aint *size = attribute(w->win, MPI_WIN_SIZE);
    const int *unit = attribute(w->win, MPI_WIN_DISP_UNIT), *flavour = attribute(w->win, MPI_WIN_CREATE_FLAVOR),
              *model = attribute(w->win, MPI_WIN_MODEL);
    CHECK(attribute(w->win, MPI_WIN_BASE) == (dynamic ? MPI_BOTTOM : w->base));
    EQUAL(*size, dynamic ? 0 : WINDOW_BYTES);
    EQUAL(*unit, 1);
    EQUAL(*flavour, flavours[w->flavour]);
    EQUAL(*model, MPI_WIN_UNIFIED);
}

CASE(an_empty_window_keeps_its_base_and_unit) {
    int cell = 0;
    MPI_Win win;
    MPI_Win_create(&cell, 0, 12 + rank, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    CHECK(attribute(win, MPI_WIN_BASE) == &cell);
    EQUAL(*(int *)attribute(win, MPI_WIN_DISP_UNIT), 12 + rank);
    MPI_Win_free(&win);
}

struct deletions {
    MPI_Win win;
    int count;
    void *last;
};

/* The window must still answer for itself while its attributes are deleted. */
static int on_delete(MPI_Win win, int key, void *value, void *extra) {
    struct deletions *deletions = extra;
    CHECK(win == deletions->win && key != MPI_KEYVAL_INVALID);
    EQUAL(*(MPI_Aint *)attribute(win, MPI_WIN_SIZE), 24);
    deletions->count++, deletions->last = value;
    return MPI_SUCCESS;
}

CASE(keyvals) {
    struct window w = open_window(ALLOCATE, 24);
    struct deletions deletions = {.win = w.win};
    int key, found = 1, values[3];
    void *value;
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, on_delete, &key, &deletions);
    MPI_Win_get_attr(w.win, key, &value, &found);
    CHECK(!found);
    MPI_Win_set_attr(w.win, key, &values[0]);
    MPI_Win_set_attr(w.win, key, &values[1]);
    CHECK(deletions.count == 1 && deletions.last == &values[0] && attribute(w.win, key) == &values[1]);
    MPI_Win_delete_attr(w.win, key);
    MPI_Win_get_attr(w.win, key, &value, &found);
    CHECK(!found && deletions.count == 2);
    MPI_Win_set_attr(w.win, key, &values[2]);
    MPI_Win_free_keyval(&key);
    EQUAL(key, MPI_KEYVAL_INVALID);
    close_window(&w);
    CHECK(deletions.count == 3 && deletions.last == &values[2]);
}

CASE(an_attribute_of_one_rank_ends_with_its_window) {
    struct deletions deletions = {0};
    int key, found = 1;
    void *value;
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, on_delete, &key, &deletions);
    EACH (round, 2) {
        struct window w = open_window(ALLOCATE, 24);
        deletions.win = w.win;
        MPI_Win_get_attr(w.win, key, &value, &found);
        CHECK(!found);
        if (rank == 0) MPI_Win_set_attr(w.win, key, &key);
        close_window(&w);
        EQUAL(deletions.count, rank == 0 ? round + 1 : 0);
    }
    MPI_Win_free_keyval(&key);
}

CASE(the_group_is_the_communicators) {
    MPI_Comm reversed;
    MPI_Group want, got;
    MPI_Win win;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    MPI_Comm_group(reversed, &want);
    MPI_Win_create_dynamic(MPI_INFO_NULL, reversed, &win);
    MPI_Comm_free(&reversed);
    EACH (round, 3) {
        int relation;
        MPI_Win_get_group(win, &got);
        if (round == 2) MPI_Win_free(&win);
        MPI_Group_compare(got, want, &relation);
        EQUAL(relation, MPI_IDENT);
        MPI_Group_free(&got);
    }
    MPI_Group_free(&want);
}

/* A window is likely to get the last one's handle, but must get nothing else of it. */
CASE(name_handle_and_default_handler) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    EACH (round, 3) {
        struct window w = open_window(CREATE, 8);
        char name[MPI_MAX_OBJECT_NAME];
        int length;
        MPI_Errhandler handler;
        MPI_Win_get_errhandler(w.win, &handler);
        CHECK(handler == MPI_ERRORS_ARE_FATAL);
        MPI_Errhandler_free(&handler);
        MPI_Win_get_name(w.win, name, &length);
        doing("(the name is \"%s\")", name);
        CHECK(length == 0 && !*name);
        MPI_Win_set_name(w.win, "halo");
        MPI_Win_get_name(w.win, name, &length);
        CHECK(length == 4 && strcmp(name, "halo") == 0);
        /* Not in the first round, since a handle that has been converted is really freed. */
        if (HOST_CONVERTS_HANDLES && round > 0) CHECK(MPI_Win_f2c(MPI_Win_c2f(w.win)) == w.win);
        MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
        close_window(&w);
    }
}

static void check_info(MPI_Win win, const char *key, const char *want) {
    const char *got = window_info(win, key);
    doing("(%s is \"%s\", not \"%s\")", key, got, want);
    CHECK(strcmp(got, want) == 0);
}

FLAVOURED(default_hints) {
    check_info(w->win, "no_locks", "false");
    check_info(w->win, "accumulate_ordering", "rar,raw,war,waw");
    check_info(w->win, "accumulate_ops", "same_op_no_op");
    check_info(w->win, "same_size", "false");
    check_info(w->win, "same_disp_unit", "false");
}

CASE(hints_are_reported_and_unknown_ones_ignored) {
    static const char *const hints[][2] = {{"no_locks", "true"},
                                           {"accumulate_ordering", "none"},
                                           {"accumulate_ops", "same_op"},
                                           {"same_size", "true"},
                                           {"same_disp_unit", "true"}};
    MPI_Info info = info_of("no_such_hint", "7");
    EACH (i, LENGTH(hints)) MPI_Info_set(info, hints[i][0], hints[i][1]);
    struct window w = {.flavour = ALLOCATE};
    MPI_Win_allocate(8, 1, info, MPI_COMM_WORLD, &w.base, &w.win);
    MPI_Info_free(&info);
    EACH (i, LENGTH(hints)) check_info(w.win, hints[i][0], hints[i][1]);
    check_info(w.win, "no_such_hint", "");

    info = info_of("no_locks", "false");
    MPI_Info_set(info, "accumulate_ordering", "rar,waw");
    MPI_Info_set(info, "osc_transport", "pigeon");
    MPI_Win_set_info(w.win, info);
    MPI_Info_free(&info);
    check_info(w.win, "no_locks", "false");
    check_info(w.win, "accumulate_ordering", "rar,waw");
    check_info(w.win, "accumulate_ops", "same_op");
    CHECK(strcmp(window_info(w.win, "osc_transport"), "pigeon") != 0);
    begin(&w, LOCK_EXCLUSIVE);
    fetch(&w, right, 0, 6, MPI_REPLACE);
    end(&w, LOCK_EXCLUSIVE);
    EQUAL(*(long *)w.base, 6);
    close_window(&w);
}

static MPI_Win handled_window;
static int handled_count, handled_code;

static void on_error(MPI_Win *win, int *code, ...) {
    /* A handler may call back into the window. */
    CHECK(*window_info(*win, "osc_transport"));
    handled_window = *win, handled_code = *code, handled_count++;
}

FLAVOURED(a_users_error_handler) {
    MPI_Errhandler handler, got;
    MPI_Win_create_errhandler(on_error, &handler);
    MPI_Win_set_errhandler(w->win, handler);
    MPI_Win_get_errhandler(w->win, &got);
    CHECK(got == handler);
    MPI_Errhandler_free(&got), MPI_Errhandler_free(&handler);
    handled_count = 0;
    int value = 0, length = 0;
    begin(w, FENCE);
    int code = MPI_Put(&value, 1, MPI_INT, -5, 0, 1, MPI_INT, w->win);
    end(w, FENCE);
    FAILS(code, MPI_ERR_RANK);
    FAILS(handled_code, MPI_ERR_RANK);
    CHECK(handled_count == 1 && handled_window == w->win);
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(code, text, &length);
    CHECK(length > 0);
    OK(MPI_Win_call_errhandler(w->win, MPI_ERR_OTHER));
    FAILS(handled_code, MPI_ERR_OTHER);
    EQUAL(handled_count, 2);
}
