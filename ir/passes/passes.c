/* The list of passes, and the order in which the optimiser runs them. */
#include "ir/passes/passes.h"

#include "ir/verify.h"

#define CSE {"cse", "merges nodes that compute the same thing", eliminate_common_subexpressions}
#define DCE {"dce", "removes what no output or check needs", eliminate_dead_code}
#define FOLD {"fold", "computes constants, and resolves branches and sizes that are known", fold_constants}
#define SIMPLIFY {"simplify", "applies identities that are exact in IEEE arithmetic", simplify}
#define BATCH_NORM {"batch-norm", "folds inference batch norms into the layer before", fold_batch_norms}

static const Pass available[] = {CSE, DCE, FOLD, SIMPLIFY, BATCH_NORM};

/* Dead code goes before each pass that asks how often a value is used. Simplifying and folding feed each
 * other, so both run again. */
static const Pass optimizing[] = {DCE, FOLD,       CSE,      SIMPLIFY, FOLD, CSE,
                                  DCE, BATCH_NORM, SIMPLIFY, FOLD,     CSE,  DCE};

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
