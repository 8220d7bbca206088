#include "tests/blocked.h"

#include "ir/passes/autodiff.h"

/* The first query sees no key, so its weights are NaN until they are zeroed. */
const char masked_by_infinity[] =
    "%zero = constant() {data = i64[] 0}  %hidden = less_equal(%zero, %ahead)"
    " %never = constant() {data = f32[] -inf}  %m = select(%hidden, %never, %s)"
    " %p = softmax(%m) {axis = 3}  %nan = not_equal(%p, %p)  %none = constant() {data = f32[] 0}"
    " %w = select(%nan, %none, %p)";

/* The first query sees no key, and so weighs all alike. */
const char masked_by_lowest[] =
    "%zero = constant() {data = i64[] 0}  %hidden = less_equal(%zero, %ahead)"
    " %lowest = constant() {data = f32[] -3.4028235e38}  %m = select(%hidden, %lowest, %s)"
    " %wide = cast(%m) {dtype = f64}  %p = softmax(%wide) {axis = 3}  %w = cast(%p) {dtype = f32}";

const char biased_and_capped[] =
    "%far = cast(%ahead) {dtype = f32}  %slopes = constant() {data = f32[2, 1, 1] [0.01, 0.03]}"
    " %alibi = mul(%far, %slopes)  %t = tanh(%s)  %a = add(%t, %alibi)  %m = add(%a, %bias)"
    " %w = softmax(%m) {axis = 3}";

const char dropped_out[] = "%p = softmax(%s) {axis = 3}  %seed = constant() {data = u64[] 5}"
                           " %w = dropout(%p, %seed, %seed) {alpha = 0.25}";

Graph *spelled_graph(Env *env, Spelling spelling) {
    const char *batch = spelling.batch, *length = spelling.length;
    Text text = {.env = env};
    text_format(&text, "graph g(");
    for (const char *name = "qkv"; *name; name++)
        text_format(&text, "%%%c: f32[%s, 2, %s, 4], ", *name, batch, length);
    text_format(
        &text,
        "%%bias: f32[%s]) { %%keys = iota() {shape = [%s]}  %%queries = reshape(%%keys) {shape = [%s, 1]}"
        " %%ahead = sub(%%keys, %%queries)  %%kt = transpose(%%k) {axes = [0, 1, 3, 2]}"
        " %%s = matmul(%%q, %%kt)  %s  %%o = matmul(%%w, %%v)  %%x = add(%%o, %%q)  %%y = mul(%%x, %%o)  "
        "return %%y }",
        length, length, length, spelling.weights);
    Graph *graph = parsed_graph(env, text_string(&text));
    text_free(&text);
    if (spelling.derivatives > 0) assert_ok(env, graph_differentiate(graph, NULL, false));
    if (spelling.derivatives > 1)
        assert_ok(env,
                  graph_differentiate_output(graph, "k.grad", (bool[]){true, false, true, false}, false));
    return graph;
}

void cut_into_blocks(Graph *graph, int64_t elements, bool exact) {
    PassOptions options = {.exact = exact, .verify = true, .block_elements = elements};
    assert_ok(graph_env(graph), graph_decompose(graph, NULL, NULL) &&
                                    eliminate_common_subexpressions(graph, &options) &&
                                    eliminate_dead_code(graph, &options) &&
                                    pass_run(&(Pass){"blockwise", "", compute_blockwise}, graph, &options));
}
