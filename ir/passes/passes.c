/* The list of passes, and the order in which the optimiser runs them. */
#include "ir/passes/passes.h"

#include "ir/verify.h"

#define CSE {"cse", "merges nodes that compute the same thing", eliminate_common_subexpressions}
#define DCE {"dce", "removes what no output or check needs", eliminate_dead_code}
#define FOLD {"fold", "computes constants, and resolves branches and sizes that are known", fold_constants}
#define SIMPLIFY {"simplify", "applies identities that are exact in IEEE arithmetic", simplify}
#define BATCH_NORM {"batch-norm", "folds inference batch norms into the layer before", fold_batch_norms}
#define NORMS {"norms", "recognises layer, RMS and group norm", recognize_norms}
#define ACTIVATIONS {"activations", "recognises GELU and SiLU", recognize_activations}
#define ATTENTION {"attention", "recognises scaled dot-product attention", recognize_attention}
#define CROSS_ENTROPY {"cross-entropy", "joins log_softmax and nll_loss", recognize_cross_entropy}
#define LOOKUPS \
    {"lookups", "computes on the rows of a small table before they are looked up", postpone_lookups}
#define DECOMPOSE {"decompose", "replaces every composite op by primitives", decompose_everything}

static bool decompose_everything(Graph *graph, const PassOptions *options) {
    (void)options;
    return graph_decompose(graph, NULL, NULL);
}

static const Pass available[] = {CSE,         DCE,       FOLD,          SIMPLIFY, BATCH_NORM, NORMS,
                                 ACTIVATIONS, ATTENTION, CROSS_ENTROPY, LOOKUPS,  DECOMPOSE};

static const Pass optimizing[] = {
    /* Simplifying and folding feed each other. */
    DCE, FOLD, CSE, SIMPLIFY, FOLD, CSE,
    /* These ask how often a value is used, so dead uses go first. */
    DCE, BATCH_NORM, NORMS, ACTIVATIONS, ATTENTION, CROSS_ENTROPY,
    /* They leave arithmetic on weights, and the nodes that they stand in for. */
    DCE, SIMPLIFY, FOLD, CSE, DCE};

Passes passes_available(void) {
    return (Passes){available, COUNT_OF(available)};
}

Passes passes_optimizing(void) {
    return (Passes){optimizing, COUNT_OF(optimizing)};
}

bool pass_run(const Pass *pass, Graph *graph, const PassOptions *options) {
    Env *env = graph_env(graph);
    if (env_failed(env)) return false;
    if (pass->run(graph, options) && (!options->verify || graph_verify(env, graph))) return true;
    return env_locate(env, "pass \"%s\"", pass->name);
}

bool graph_optimize(Graph *graph, const PassOptions *options) {
    for (int i = 0; i < COUNT_OF(optimizing); i++)
        if (!pass_run(&optimizing[i], graph, options)) return false;
    return true;
}
