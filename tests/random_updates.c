#include "tests/random_updates.h"

#include "ir/compose.h"
#include "ir/verify.h"
#include "runtime/interpreter/interpreter.h"
#include "serialize/tjir/tjir.h"

#include <inttypes.h>
#include <stdio.h>

enum { ROWS = 6 /* at least */, COLUMNS = 8, ITERATIONS = 4, MOST_VALUES = 256, MOST_DEPTH = 2, FUSES = 6 };
enum { STATE, TABLE, PLACES, FLAGS, FUSE, INPUT_COUNT };
enum { OUTPUT_COUNT = 3 };

typedef struct Pool {
    Value *at[MOST_VALUES];
    int count;
} Pool;

/* A block gets a copy, so that what it makes goes out of scope with it. */
typedef struct Scope {
    TestRandom *random;
    Builder b;
    Pool tables, rows;
    Value *current[2]; /* the newest versions of two tables */
    Value *iteration;  /* NULL outside loops */
    Dim counter;
    int depth;
} Scope;

static int below(const Scope *s, int count) {
    return (int)random_between(s->random, 0, count - 1);
}

static Value *input(const Scope *s, int index) {
    return s->b.graph->body->parameters.at[index];
}

static Value *add_to(Pool *pool, Value *value) {
    if (pool->count < MOST_VALUES) pool->at[pool->count++] = value;
    return value;
}

static Value *some_table(const Scope *s) {
    return below(s, 6) ? s->current[below(s, 2)] : s->tables.at[below(s, s->tables.count)];
}

static Value *some_row(const Scope *s) {
    return s->rows.at[below(s, 2) ? s->rows.count - 1 : below(s, s->rows.count)];
}

static Dim some_start(const Scope *s) {
    if (s->iteration && below(s, 2)) return dim_offset(builder_arena(&s->b), s->counter, below(s, 2));
    return dim_const(below(s, ROWS));
}

static Value *write_at(Scope *s, Value *x, Value *update, Dim row, int column, int stride) {
    return build(&s->b, OP_SLICE_UPDATE, VALUES(x, update),
                 &(Attrs){.starts = DIMS(row, dim_const(column)), .strides = INTS(1, stride)});
}

static Value *scatter_rows(Scope *s, Value *x) {
    static const Mode modes[] = {MODE_NONE, MODE_ADD, MODE_MAX};
    Builder *b = &s->b;
    Value *first = some_row(s), *second = some_row(s), *updates = build_concat(b, VALUES(first, second), 0);
    Value *places = build_narrow(b, input(s, PLACES), 0, dim_const(below(s, 3)), dim_const(2));
    return build(b, OP_SCATTER, VALUES(x, build_broadcast(b, places, dims_of(updates)), updates),
                 &(Attrs){.mode = modes[below(s, COUNT_OF(modes))]});
}

static Value *write_in_line(Builder *b, Value *line, Value *part, int column) {
    return build(b, OP_SLICE_UPDATE, VALUES(line, part), &(Attrs){.starts = DIMS(dim_const(column))});
}

/* x[start][column:column + 2] = ..., or x[start][column:column + 4][1:3] = ..., as the tracer records them.
 */
static Value *write_through_view(Scope *s, Value *x) {
    Builder *b = &s->b;
    Dim start = some_start(s);
    Value *line = build_index(b, x, 0, start);
    for (int writes = 1 + below(s, 2); writes > 0; writes--) {
        Value *source = build_flatten(b, some_row(s)),
              *part = build_narrow(b, source, 0, dim_const(3), dim_const(2));
        int column = below(s, COLUMNS - 3);
        if (below(s, 2))
            part = write_in_line(b, build_narrow(b, line, 0, dim_const(column), dim_const(4)), part, 1);
        line = write_in_line(b, line, part, column);
        if (!below(s, 3)) add_to(&s->rows, build_unsqueeze(b, line, 0));
    }
    return write_at(s, x, build_unsqueeze(b, line, 0), start, 0, 1);
}

static Value *updated(Scope *s, Value *x) {
    Builder *b = &s->b;
    Value *row = some_row(s);
    Dim start = some_start(s);
    switch (below(s, 12)) {
    case 0:
    case 1: return scatter_rows(s, x);
    case 2:
    case 3: return write_through_view(s, x);
    case 4: return write_at(s, x, build_narrow(b, row, 1, dim_const(1), dim_const(3)), start, 1, 2);
    case 5:
        x = build(b, OP_SLICE_UPDATE, VALUES(build_swap_axes(b, x, 0, 1), build_swap_axes(b, row, 0, 1)),
                  &(Attrs){.starts = DIMS(dim_const(0), start)});
        return build_swap_axes(b, x, 0, 1);
    default: return write_at(s, x, row, start, 0, 1);
    }
}

static Value *rewritten(Scope *s, Value *x) {
    Builder *b = &s->b;
    switch (below(s, 5)) {
    case 0: return build_flip(b, build_unary(b, OP_NEG, x), 0);
    case 1: return build_sub(b, x, some_row(s));
    case 2: return some_table(s);
    /* These two are steps that read the table where it lies. Sums in a loop would grow past exact numbers. */
    case 3: return build_cast(b, build_unary(b, s->iteration ? OP_ARGSORT : OP_CUMSUM, x), TJ_FLOAT32);
    default: {
        Value *row = add_to(&s->rows, build_unary(b, OP_NEG, some_row(s)));
        Dim rest = dim_offset(builder_arena(b), dim_of(x, 0), -1);
        return build_concat(b, VALUES(row, build_narrow(b, x, 0, dim_const(0), rest)), 0);
    }
    }
}

static Value *new_row(Scope *s) {
    Builder *b = &s->b;
    Value *table = some_table(s), *row = some_row(s);
    Value *read = build_narrow(b, table, 0, some_start(s), dim_const(1));
    switch (below(s, 7)) {
    case 0: return build_reduce(b, OP_REDUCE_MAX, table, INTS(0), true);
    case 1:
        return build_with(
            b, OP_REM,
            build_matmul(b,
                         build_matmul(b, build_with(b, OP_REM, row, 4),
                                      build_swap_axes(b, build_with(b, OP_REM, table, 4), 0, 1)),
                         input(s, TABLE)),
            8);
    case 2:
        return build_take(
            b, table, build_flatten(b, build_narrow(b, input(s, PLACES), 0, dim_const(1), dim_const(1))), 0);
    case 3:
    case 4: return build_sub(b, read, row);
    default: return read;
    }
}

static void add_guard(Scope *s) {
    Builder *b = &s->b;
    Value *when = build_int(b, TJ_INT64, 1 + below(s, FUSES - 1));
    if (s->iteration) when = build_add(b, when, s->iteration);
    build_node(b, OP_GUARD, VALUES(build_binary(b, OP_NOT_EQUAL, when, input(s, FUSE))),
               &(Attrs){.message = "the fuse"});
}

static void add_statements(Scope *s, int count);

static Scope nested(const Scope *s) {
    Scope inner = *s;
    inner.b = builder_nested(&s->b);
    inner.depth++;
    return inner;
}

static void finish_block(Scope *inner, int statements) {
    add_statements(inner, statements);
    for (int i = 0; i < 2; i++)
        block_add_result(inner->b.graph, inner->b.block, inner->current[i]);
    block_add_result(inner->b.graph, inner->b.block, some_row(inner));
}

static void take_results(Scope *s, const Node *node) {
    assert_ok(builder_env(&s->b), node);
    for (int i = 0; i < 2; i++)
        s->current[i] = add_to(&s->tables, node->results[i]);
    add_to(&s->rows, node->results[2]);
}

static void add_if(Scope *s) {
    Value *flag = build_index(&s->b, input(s, FLAGS), 0, some_start(s));
    Scope then = nested(s), otherwise = nested(s);
    finish_block(&then, 1 + below(s, 3));
    finish_block(&otherwise, below(s, 3));
    take_results(s, build_if(&s->b, flag, then.b.block, otherwise.b.block));
}

static void add_loop(Scope *s) {
    Builder *b = &s->b;
    Value *go = build_int(b, TJ_BOOL, 1), *count = build_int(b, TJ_INT64, ITERATIONS), *row = some_row(s);
    Scope body = nested(s);
    body.iteration = block_add_parameter(b->graph, body.b.block, type_of(count));
    for (int i = 0; i < 2; i++)
        body.current[i] =
            add_to(&body.tables, block_add_parameter(b->graph, body.b.block, type_of(s->current[i])));
    add_to(&body.rows, block_add_parameter(b->graph, body.b.block, type_of(row)));
    body.counter = build_bind_size(&body.b, body.iteration);
    block_add_result(b->graph, body.b.block, go);
    finish_block(&body, 2 + below(s, 3));
    take_results(s, build_loop(b, count, go, VALUES(s->current[0], s->current[1], row), body.b.block));
}

static void add_statements(Scope *s, int count) {
    for (int i = 0; i < count; i++) {
        int kind = below(s, s->depth < MOST_DEPTH ? 20 : 16);
        Value **table = &s->current[below(s, 3) == 0];
        if (kind < 8)
            *table = add_to(&s->tables, updated(s, *table));
        else if (kind < 13)
            add_to(&s->rows, new_row(s));
        else if (kind < 15)
            add_guard(s);
        else if (kind < 16)
            *table = add_to(&s->tables, rewritten(s, *table));
        else if (kind < 18)
            add_if(s);
        else
            add_loop(s);
    }
}

static Graph *random_updates(Env *env, TestRandom *random) {
    Graph *graph = graph_new(env, "updates");
    assert_ok(env, graph);
    Scope s = {random, builder_at_end(graph, graph->body)};
    Dim rows = below(&s, 4) ? dim_const(ROWS) : dim_symbol(&graph->arena, "n");
    Type table = type_make(TJ_FLOAT32, DIMS(rows, dim_const(COLUMNS))),
         places = type_make(TJ_INT64, DIMS(dim_const(4), dim_const(1))),
         flags = type_make(TJ_BOOL, DIMS(dim_const(ROWS))), fuse = type_make(TJ_INT64, (Dims){0});
    s.current[0] = add_to(&s.tables, graph_add_input(graph, PORT_BUFFER, "state", &table));
    add_to(&s.tables, graph_add_input(graph, PORT_ARGUMENT, "table", &table));
    graph_add_input(graph, PORT_ARGUMENT, "places", &places);
    graph_add_input(graph, PORT_ARGUMENT, "flags", &flags);
    graph_add_input(graph, PORT_ARGUMENT, "fuse", &fuse);
    s.current[1] = add_to(&s.tables, below(&s, 2) ? build_zeros_like(&s.b, s.current[0])
                                                  : build_unary(&s.b, OP_NEG, input(&s, TABLE)));
    add_to(&s.rows, build_narrow(&s.b, input(&s, TABLE), 0, dim_const(2), dim_const(1)));
    add_statements(&s, 4 + below(&s, 8));
    Value *row = new_row(&s);
    add_guard(&s);
    graph_add_output(graph, PORT_BUFFER, "state", s.current[0]);
    graph_add_output(graph, PORT_ARGUMENT, "other", s.current[1]);
    graph_add_output(graph, PORT_ARGUMENT, "row", build_add(&s.b, row, some_row(&s)));
    assert_ok(env, graph_verify(env, graph));
    return graph;
}

/* ---- Running them */

static void fail_seed(const Graph *graph, uint64_t seed, int call, const char *what) {
    Env env = {0};
    Text text = {.env = &env};
    graph_print(&text, graph);
    (void)fputs(text_string(&text), stderr);
    text_free(&text);
    fail_msg("seed %" PRIu64 ", call %d: %s", seed, call, what);
}

static Array *whole_numbers(Env *env, TestRandom *random, int64_t rows) {
    Array *array = array_zeros(env, TJ_FLOAT32, 2, (int64_t[]){rows, COLUMNS});
    assert_ok(env, array);
    for (int64_t i = 0; i < array->count; i++)
        ((float *)array->data)[i] = (float)random_between(random, -99, 99);
    return array;
}

/* Every third call has its new state written to another array. */
static void compare_call(Env *env, const Graph *graph, Executable *executable, uint64_t seed, int call) {
    TestRandom random = {seed * 131 + (uint64_t)call};
    int64_t rows = dim_is_const(dim_of(graph->body->parameters.at[STATE], 0)) ? ROWS : ROWS + (call >= FUSES);
    Array *inputs[INPUT_COUNT], *expected[OUTPUT_COUNT] = {0}, *actual[OUTPUT_COUNT] = {0};
    inputs[STATE] = whole_numbers(env, &random, rows);
    inputs[TABLE] = whole_numbers(env, &random, rows);
    inputs[PLACES] = random_array(env, &random, TJ_INT64, INTS(4, 1), -2, 3);
    inputs[FLAGS] = random_array(env, &random, TJ_BOOL, INTS(ROWS), 0, 1);
    inputs[FUSE] = ARRAY(env, TJ_INT64, SCALAR_SHAPE, call % 2 ? call / 2 + 1 : 0);
    bool succeeds = interpret_graph(env, graph, &(Call){inputs, expected}, NULL);
    env_clear(env);
    if (!succeeds) expected[0] = array_copy(env, inputs[STATE]);
    if (call % 3 != 2) actual[0] = array_retain(inputs[STATE]);
    if (executable->run(executable, env, &(Call){inputs, actual}) != succeeds)
        fail_seed(graph, seed, call, succeeds ? env->error.message : "it does not fail");
    env_clear(env);
    for (int i = 0; i < (succeeds ? OUTPUT_COUNT : 1); i++) {
        const Array *found = succeeds ? actual[i] : inputs[STATE];
        Difference difference = array_difference(expected[i], found);
        if (!difference_within(difference, (Tolerance){0, 0}))
            fail_seed(graph, seed, call, difference_label(expected[i], found, difference).text);
    }
    for (int i = 0; i < INPUT_COUNT; i++)
        array_release(inputs[i]);
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        array_release(expected[i]);
        array_release(actual[i]);
    }
}

void check_random_updates(Env *env, const RandomTrials *trials) {
    SeedRange seeds = seeds_to_try(trials);
    for (uint64_t seed = seeds.first; seed < seeds.end; seed++) {
        TestRandom random = {seed};
        Graph *graph = random_updates(env, &random);
        Executable *executable = trials->make(trials->user, env, graph);
        assert_ok(env, executable);
        for (int call = 0; call < 2 * FUSES; call++)
            compare_call(env, graph, executable, seed, call);
        executable->destroy(executable);
        graph_free(graph);
    }
}
