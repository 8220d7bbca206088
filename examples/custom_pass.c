/* A pass of one's own: it turns a division by a square root into a multiplication by rsqrt. */
#include <stdio.h>
#include <tracejit.h>

static bool multiply_by_rsqrt(tj_graph *graph, void *user) {
    (void)user;
    for (tj_node *node = tj_first_node(graph); node; node = tj_next_node(graph, node)) {
        tj_value *quotient = tj_node_result(node, 0), *operands[2];
        if (!tj_match(graph, quotient, "div(a, sqrt(b))", operands, 2)) continue;
        operands[1] = tj_node_result(tj_insert(graph, node, "rsqrt", &operands[1], 1, NULL), 0);
        tj_value *product = tj_node_result(tj_insert(graph, node, "mul", operands, 2, NULL), 0);
        if (!tj_replace(graph, quotient, product)) return false;
    }
    return true;
}

static tj_tensor *to_unit_length(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_div(x, tj_sqrt(tj_sum(tj_square(x))));
}

int main(void) {
    tj_context *context = tj_context_new();
    const float sides[] = {3, 4};
    tj_tensor *x = tj_from_data(context, TJ_FLOAT32, TJ_LIST(2), sides);
    tj_graph *graph = tj_graph_of(tj_trace(tj_module_new(context), to_unit_length, x));

    /* The pass leaves the old nodes unused, for the library's own to remove. */
    tj_run_pass(graph, &(tj_pass){"multiply_by_rsqrt", multiply_by_rsqrt});
    tj_run_passes(graph, "dce");
    const char *text = tj_graph_text(graph);
    const float *unit = tj_data(tj_call(tj_graph_function(graph), x));

    const tj_error *error = tj_context_error(context);
    int status = error ? 1 : 0;
    if (error)
        (void)fprintf(stderr, "%s\n", error->message);
    else
        printf("%s(3, 4) becomes (%.3f, %.3f)\n", text, unit[0], unit[1]);
    tj_context_free(context);
    return status;
}
