/* Winograd's kernels for any tile and block, also those that no plan would choose for so small a problem. */
#include "ir/rewrite.h"
#include "jit/cpu/winograd.h"
#include "jit/executable.h"
#include "runtime/interpreter/interpreter.h"
#include "tests/jit/compiled.h"

#include <math.h>

#define TOLERANCE 3e-5

#define GRAPH(input, weight, call) \
    "graph g(%x: f32" input ", %w: f32" weight ") {\n %c = " call "\n %y = neg(%c)\n return %y }"

typedef struct Case {
    const char *source;
    WinogradForm forms[MOST_SPATIAL_AXES];
    int block_tiles; /* seven if zero */
    const char *vectors;
} Case;

typedef struct ForcingTarget {
    CpuTarget cpu;
    const Case *forced;
} ForcingTarget;

static Expr *contract_as_told(const LoweringTarget *target, Lowering *l, const Access *access,
                              const Node *node) {
    const Case *forced = ((const ForcingTarget *)target)->forced;
    Contraction contraction = contraction_of(l, node);
    Convolution c;
    assert_true(convolution_describe(&c, &contraction));
    Choice choice = {.block_tiles = forced->block_tiles ? forced->block_tiles : 7};
    for (int i = 0; i < c.spatial; i++)
        choice.forms[i] = forced->forms[i];
    Winograd w;
    winograd_describe(&w, &c, &choice);
    choice.tile = gemm_choose_tile(&w.gemm);
    choice.part_panels = choice.tile.depth_lanes > 1 ? c.filters.constant : 2;
    return winograd_template.build(&contraction, &choice, access);
}

static Subject forced_subject(Env *env, const Case *forced) {
    Subject subject = subject_new(env, forced->source,
                                  (SubjectOptions){.frozen = true, .compile.vectors = forced->vectors});
    ForcingTarget target = {.forced = forced};
    assert_ok(env, cpu_target_init(&target.cpu, env, subject.jit, &subject.options));
    label_append(&target.cpu.target.identity, ", forced");
    target.cpu.target.lowering.contract = contract_as_told;
    subject.executable->destroy(subject.executable);
    subject.executable = executable_new(env, &target.cpu.target, sizeof target,
                                        graph_clone(env, subject.graph), &subject.options);
    assert_ok(env, subject.executable);
    return subject;
}

static bool look_up_size(void *size, const char *name, Dim *value) {
    (void)name;
    *value = dim_const(*(const int64_t *)size);
    return true;
}

/* The tiles around the NaN take the direct form, and the others Winograd's. */
static void assert_agrees_with_a_nan(const Subject *subject, int64_t size) {
    Env *env = subject->env;
    const Type *type = &subject->graph->body->parameters.at[0]->type;
    int64_t shape[TJ_MAX_RANK];
    for (int axis = 0; axis < type->rank; axis++)
        assert_ok(env, dim_evaluate(env, type->dims[axis], look_up_size, &size, &shape[axis]));
    Array *x = random_array(env, &(TestRandom){(uint64_t)size}, TJ_FLOAT32, (Ints){shape, type->rank}, -1, 1);
    ((float *)x->data)[x->count - 2] = NAN;
    Array *expected = NULL;
    assert_ok(env, interpret_graph(env, subject->graph, &(Call){&x, &expected}, NULL));
    Array *actual = subject_call(subject, &x);
    assert_ok(env, actual);
    assert_arrays_close(expected, actual, TOLERANCE);
    array_release(expected);
    array_release(actual);
}

static void check_cases(Env *env, const Case *cases, int count, Ints sizes) {
    for (int i = 0; i < count; i++) {
        print_message("%s\n", cases[i].source);
        Subject subject = forced_subject(env, &cases[i]);
        for (int j = 0; j < sizes.count; j++) {
            assert_agrees(&subject, sizes.at[j], TOLERANCE);
            assert_agrees_with_a_nan(&subject, sizes.at[j]);
        }
        subject_free(&subject);
    }
}

static void every_form_of_an_axis_agrees(void **state) {
    static const Case cases[] = {
        {GRAPH("[2, 9, 41]", "[11, 9, 3]", "conv(%x, %w) {padding = [1, 1]}"), {{6, 1}}, 6},
        {GRAPH("[1, 16, 67]", "[8, 16, 11]", "conv(%x, %w) {padding = [5, 5]}"), {{4, 3}}, 0, "avx2"},
        {GRAPH("[1, 5, 77]", "[3, 5, 7]", "conv(%x, %w) {dilations = [3], padding = [18, 0]}"), {{3, 2}}, 5},
        {GRAPH("[1, 1, 90]", "[20, 1, 10]", "conv(%x, %w) {strides = [5]}"), {{7, 5}}, 0, "avx512"},
        {GRAPH("[1, 8, 60]", "[8, 8, 5]", "conv(%x, %w) {strides = [2], dilations = [2]}"),
         {{2, 1}},
         4,
         "sse2"},
        {GRAPH("[2, 8, 11]", "[8, 5, 8]",
               "conv_transpose(%x, %w) {shape = [44], strides = [4], padding = [2]}"),
         {{4, 1}},
         4},
        {GRAPH("[1, 3, 30]", "[3, 9, 5]", "conv_transpose(%x, %w) {shape = [38], dilations = [2]}"),
         {{3, 2}}},
    };
    check_cases(*state, cases, COUNT_OF(cases), (Ints){(const int64_t[]){1}, 1});
}

static void axes_of_different_forms_agree(void **state) {
    static const Case cases[] = {
        {GRAPH("[1, 8, 5, 13]", "[8, 8, 1, 7]", "conv(%x, %w) {padding = [0, 3, 0, 3]}"),
         {{1, 1}, {2, 1}},
         12},
        {GRAPH("[1, 3, 17, 20]", "[9, 3, 9, 7]", "conv(%x, %w) {strides = [1, 2]}"), {{2, 3}, {3, 2}}},
        {GRAPH("[1, 16, 15, 13]", "[8, 16, 3, 3]", "conv(%x, %w) {strides = [2, 2]}"),
         {{3, 2}, {2, 2}},
         4,
         "avx2"},
        {GRAPH("[1, 8, 5, 7, 6]", "[8, 8, 3, 3, 3]", "conv(%x, %w)"), {{2, 1}, {1, 3}, {3, 1}}, 5, "neon"},
        {GRAPH("[1, 4, 3, 3, 4]", "[4, 3, 4, 4, 4]",
               "conv_transpose(%x, %w) {shape = [6, 6, 8], strides = [2, 2, 2], padding = [1, 1, 1]}"),
         {{2, 1}, {2, 1}, {2, 1}}},
    };
    check_cases(*state, cases, COUNT_OF(cases), (Ints){(const int64_t[]){1}, 1});
}

/* Each part has two panels, and the last is short or moved back. */
static void groups_and_parts_of_the_filters_agree(void **state) {
    static const Case cases[] = {
        {GRAPH("[1, 8, 9, 10]", "[75, 8, 3, 3]", "conv(%x, %w)"), {{3, 1}, {2, 1}}, 6, "avx2"},
        {GRAPH("[2, 18, 30]", "[102, 6, 4]", "conv(%x, %w) {groups = 3, strides = [2]}"),
         {{4, 2}},
         6,
         "sse2"},
        {GRAPH("[1, 10, 21]", "[10, 88, 4]",
               "conv_transpose(%x, %w) {shape = [42], strides = [2], padding = [1], groups = 2}"),
         {{3, 1}},
         6,
         "avx2"},
    };
    check_cases(*state, cases, COUNT_OF(cases), (Ints){(const int64_t[]){1}, 1});
}

/* From the second size on, the extents are arguments. The least are shorter than a tile. */
static void pictures_of_any_size_agree(void **state) {
    static const Case cases[] = {
        {GRAPH("[n, 8, n, n + 1]", "[12, 8, 3, 3]", "conv(%x, %w) {padding = [1, 1, 1, 1]}"),
         {{4, 1}, {3, 1}},
         12},
        {GRAPH("[1, 3, n]", "[8, 3, 5]", "conv(%x, %w) {dilations = [2], padding = [4, 4]}"), {{3, 2}}},
        {GRAPH("[1, 8, n, 3]", "[8, 8, 4, 4]",
               "conv_transpose(%x, %w) {shape = [2 * n, 6], strides = [2, 2], padding = [1, 1]}"),
         {{3, 1}, {2, 1}},
         4},
    };
    check_cases(*state, cases, COUNT_OF(cases), (Ints){(const int64_t[]){5, 13, 4, 2, 3, 1}, 6});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(every_form_of_an_axis_agrees),
        ENV_TEST(axes_of_different_forms_agree),
        ENV_TEST(groups_and_parts_of_the_filters_agree),
        ENV_TEST(pictures_of_any_size_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
