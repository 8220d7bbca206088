#include "jit/target.h"

#include "ir/rewrite.h"

static LoweredProgram *lower_for(const Target *target, Graph *graph, bool verify, Arena *scratch) {
    if (!lower_prepare_graph(graph, &target->lowering, verify)) return NULL;
    return lower_graph(graph, &target->lowering, scratch, NOTES_NONE);
}

bool target_lower(const Target *target, Graph *graph, const Weights *weights, bool verify, Arena *arena,
                  Arena *scratch, FlatProgram *flat) {
    Flattening flattening = {weights, target->describe, target, port_dtypes(scratch, graph)};
    const LoweredProgram *lowered = lower_for(target, graph, verify, scratch);
    return lowered && flatten_program(arena, lowered, &flattening, flat);
}

bool target_list(const Target *target, const Graph *graph, const CompileOptions *options, Listing listing,
                 Text *text) {
    Arena scratch = {.env = text->env};
    Graph *copy = graph_clone(text->env, graph);
    Weights weights = {0};
    FlatProgram flat;
    if (copy && listing == LIST_KERNELS) {
        const LoweredProgram *lowered = lower_for(target, copy, options->verify, &scratch);
        if (lowered) program_print(text, lowered);
    } else if (copy && weights_collect(&scratch, copy, &weights) &&
               target_lower(target, copy, &weights, options->verify, &scratch, &scratch, &flat)) {
        target->list(target, (KernelBatch){flat.program, flat.kernels, flat.program->kernels.count}, listing,
                     text);
    }
    weights_release(&weights);
    graph_free(copy);
    arena_free(&scratch);
    return !env_failed(text->env);
}
