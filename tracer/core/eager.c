/* A graph is compiled once interpreting it has cost about what compiling would. Costs are estimated and not
 * timed, so a program takes the same path, and rounds the same way, each time it runs. */
#include "tracer/core/eager.h"

#include "ir/rewrite.h"
#include "jit/program_cache.h"
#include "runtime/interpreter/interpreter.h"
#include "tracer/core/backends.h"
#include "tracer/core/objects.h"

#include <math.h>

enum {
    MOST_ENTRIES = 512,
    MOST_BYTES = 1 << 30,
    MOST_GRAPHS_EVER = 2048, /* that are compiled, since machine code stays loaded */
};

/* Work is counted in elements read or written. */
enum {
    LEAST_WORK = 1 << 12, /* below it, finding the compiled form takes as long as interpreting */
    WORK_OF_COMPILING = 1 << 22,
    NOTICEABLE_WORK = 1 << 16, /* with this much, a few calls are enough */
    FEW_CALLS = 3,
    PRODUCTS_PER_ELEMENT = 4,
};

typedef struct Cost {
    double work, bytes;
} Cost;

typedef struct Entry {
    Digest key;
    uint64_t last_use;
    int calls;
    double work_so_far;
    Executable *executable;
    double bytes;    /* a bound on the room that the executable keeps for its temporaries */
    bool is_refused; /* by the compiler, or for want of room for its code */
} Entry;

typedef struct EagerCache {
    Entry entries[MOST_ENTRIES];
    int count;
    uint64_t uses;
    double bytes;
    bool lacks_compiler;
    Digest compiled[MOST_GRAPHS_EVER];
    int compiled_count;
} EagerCache;

/* ---- Costs */

/* An extent that depends on data counts as 1. */
static double extent_of(const Value *value, int axis) {
    Dim dim = dim_of(value, axis);
    return dim_is_const(dim) ? (double)dim.constant : 1;
}

static double elements_of(const Value *value) {
    double count = 1;
    for (int axis = 0; axis < rank_of(value); axis++)
        count *= extent_of(value, axis);
    return count;
}

static double products_of(const Node *node) {
    const Value *x = node_input(node, 0), *y = node_input(node, 1);
    double results = node->result_count ? elements_of(node->results[0]) : 0;
    switch (node->op) {
    case OP_MATMUL:
    case OP_LINEAR: return results * extent_of(x, -1);
    case OP_CONV: return results * elements_of(y) / fmax(extent_of(y, 0), 1);
    case OP_CONV_TRANSPOSE: return elements_of(x) * elements_of(y) / fmax(extent_of(y, 0), 1);
    case OP_CONV_WEIGHT_GRADIENT: return results * elements_of(y) / fmax(extent_of(y, 1), 1);
    case OP_ATTENTION: return (elements_of(x) + results) * extent_of(y, -2);
    case OP_LSTM: return 4 * results * (extent_of(x, -1) + extent_of(node->results[0], -1));
    default: return 0;
    }
}

/* The interpreter shares the operand's memory for these. */
static bool is_free(const Node *node) {
    return node->op == OP_CONSTANT || node->op == OP_RESHAPE || node->op == OP_DETACH;
}

static bool reads_only_what_it_gives(const Node *node) {
    return node->op == OP_SLICE || node->op == OP_TAKE || node->op == OP_GATHER;
}

static void add_cost(const Block *block, Cost *cost) {
    for (const Node *node = block->first; node; node = node->next) {
        if (is_free(node)) continue;
        for (int i = 0; i < node->input_count && !reads_only_what_it_gives(node); i++)
            cost->work += elements_of(node->inputs[i]);
        for (int i = 0; i < node->result_count; i++) {
            cost->work += elements_of(node->results[i]);
            cost->bytes += elements_of(node->results[i]) * (double)tj_dtype_size(dtype_of(node->results[i]));
        }
        cost->work += products_of(node) / PRODUCTS_PER_ELEMENT;
        for (int i = 0; i < node->block_count; i++)
            add_cost(node->blocks[i], cost);
    }
}

/* ---- The cache */

static void forget_code(EagerCache *cache, Entry *entry) {
    if (entry->executable) entry->executable->destroy(entry->executable);
    cache->bytes -= entry->bytes;
    *entry = (Entry){entry->key, entry->last_use};
}

static Entry *least_recently_used(EagerCache *cache, bool compiled) {
    Entry *oldest = NULL;
    for (Entry *entry = cache->entries; entry < cache->entries + cache->count; entry++)
        if ((entry->executable || !compiled) && (!oldest || entry->last_use < oldest->last_use))
            oldest = entry;
    return oldest;
}

static bool is_same_key(Digest a, Digest b) {
    return a.low == b.low && a.high == b.high;
}

static Entry *entry_for(EagerCache *cache, Digest key) {
    Entry *entry = cache->entries, *end = entry + cache->count;
    while (entry < end && !is_same_key(entry->key, key))
        entry++;
    if (entry == end) {
        if (cache->count < MOST_ENTRIES) {
            cache->count++;
        } else {
            entry = least_recently_used(cache, false);
            forget_code(cache, entry);
        }
        entry->key = key;
    }
    entry->last_use = ++cache->uses;
    return entry;
}

static bool has_earned_code(Entry *entry, double work) {
    entry->work_so_far += work;
    entry->calls++;
    return entry->work_so_far >= WORK_OF_COMPILING || (work >= NOTICEABLE_WORK && entry->calls >= FEW_CALLS);
}

/* A graph that was compiled before finds its kernels loaded, so it needs no new place. */
static bool claim_place_for_code(EagerCache *cache, Digest key) {
    for (int i = 0; i < cache->compiled_count; i++)
        if (is_same_key(cache->compiled[i], key)) return true;
    if (cache->compiled_count == MOST_GRAPHS_EVER) return false;
    cache->compiled[cache->compiled_count++] = key;
    return true;
}

static void make_room(EagerCache *cache, double bytes) {
    while (cache->bytes + bytes > MOST_BYTES) {
        Entry *oldest = least_recently_used(cache, true);
        if (!oldest) break;
        forget_code(cache, oldest);
    }
}

void eager_cache_free(tj_context *context) {
    EagerCache *cache = context->eager_cache;
    for (int i = 0; cache && i < cache->count; i++)
        forget_code(cache, &cache->entries[i]);
    env_free(&context->env, cache);
}

/* ---- Graphs */

/* A copy of a graph that takes its constants as further inputs, so that its code serves any values. */
typedef struct General {
    Arena arena;
    Graph *graph;
    VEC(Array *) inputs;
} General;

static void lift_constant(void *user, Builder *b, Node *node) {
    General *general = user;
    if (node->op != OP_CONSTANT) return;
    /* Only a weight may be unaligned. */
    const Type *type = &node->results[0]->type;
    Value *input =
        array_is_aligned(node->attrs->data)
            ? graph_add_input(b->graph, PORT_ARGUMENT, NULL, type)
            : graph_add_input(b->graph, PORT_BUFFER,
                              arena_format(&general->arena, "unaligned%d", general->inputs.count), type);
    if (!input || !VEC_PUSH(&general->arena, &general->inputs, node->attrs->data)) return;
    value_replace(node->results[0], input);
}

/* The original graph keeps the arrays alive. The copy that is compiled must not. */
static bool generalize(General *general, const Graph *graph, const Call *call) {
    general->graph = graph_clone(general->arena.env, graph);
    for (int i = 0; general->graph && i < graph->inputs.count; i++)
        VEC_PUSH(&general->arena, &general->inputs, call->inputs[i]);
    return !env_failed(general->arena.env) && graph_rewrite(general->graph, lift_constant, general);
}

/* NULL without an error for a graph that no digest stands for. */
static Entry *entry_of_graph(EagerCache *cache, Env *env, const Graph *graph) {
    Text key = {.env = env};
    bool is_described = describe_graph(&key, graph, &(Weights){0}) && !env_failed(env);
    Entry *entry = is_described ? entry_for(cache, digest_bytes(key.bytes, key.length)) : NULL;
    text_free(&key);
    return entry;
}

static bool compile_entry(tj_context *context, Env *env, Entry *entry, const Graph *graph, double bytes) {
    EagerCache *cache = context->eager_cache;
    entry->is_refused = !claim_place_for_code(cache, entry->key);
    if (entry->is_refused) return false;
    make_room(cache, bytes);
    entry->executable =
        compile_graph(context, env, graph_clone(env, graph), &(tj_compile_options){.device = TJ_CPU}, false);
    if (!entry->executable) return false;
    entry->bytes = bytes;
    cache->bytes += bytes;
    context_log(context, TJ_LOG_INFO, "compiled \"%s\", for eager code", graph->name);
    return true;
}

/* Eager code needs no compiler, and has none of its limits. */
static void excuse_compiler(tj_context *context, Env *env, Entry *entry) {
    tj_status status = env->error.status;
    if (status != TJ_ERROR_BACKEND && status != TJ_ERROR_UNSUPPORTED && status != TJ_ERROR_LIMIT) return;
    context_log(context, TJ_LOG_WARNING, "interpreting a large eager op: %s", env->error.message);
    env_clear(env);
    forget_code(context->eager_cache, entry);
    entry->is_refused = true;
    context->eager_cache->lacks_compiler |= status == TJ_ERROR_BACKEND;
}

/* False without an error if the graph is left to the interpreter. */
static bool run_compiled(tj_context *context, General *general, Cost cost, const Call *call) {
    Env *env = general->arena.env;
    Entry *entry = entry_of_graph(context->eager_cache, env, general->graph);
    if (!entry || entry->is_refused) return false;
    if (!entry->executable && (!has_earned_code(entry, cost.work) ||
                               !compile_entry(context, env, entry, general->graph, cost.bytes)))
        return false;
    Call general_call = *call;
    general_call.inputs = general->inputs.at;
    if (entry->executable->run(entry->executable, env, &general_call)) return true;
    excuse_compiler(context, env, entry);
    return false;
}

static bool may_compile(const tj_context *context) {
    return context->options.device != TJ_REFERENCE && !context->eager_is_reference &&
           !(context->eager_cache && context->eager_cache->lacks_compiler);
}

bool eager_run(tj_context *context, Env *env, const Graph *graph, const Call *call) {
    Cost cost = {0};
    if (may_compile(context)) add_cost(graph->body, &cost);
    if (cost.work >= LEAST_WORK) {
        if (!context->eager_cache) context->eager_cache = ENV_NEW(env, EagerCache, 1);
        General general = {{.env = env}};
        bool done = context->eager_cache && generalize(&general, graph, call) &&
                    run_compiled(context, &general, cost, call);
        graph_free(general.graph);
        arena_free(&general.arena);
        if (done || env_failed(env)) return done;
    }
    return interpret_graph(env, graph, call, NULL);
}

/* ---- As an executable */

typedef struct EagerExecutable {
    Executable executable;
    tj_context *context;
    Graph *graph;
} EagerExecutable;

static bool run_eagerly(Executable *executable, Env *env, const Call *call) {
    const EagerExecutable *eager = (const EagerExecutable *)executable;
    return eager_run(eager->context, env, eager->graph, call);
}

static ExecutableStats no_stats(Executable *executable) {
    (void)executable;
    return (ExecutableStats){0};
}

static void destroy_eager(Executable *executable) {
    EagerExecutable *eager = (EagerExecutable *)executable;
    graph_free(eager->graph);
    env_free(&eager->context->env, eager);
}

Executable *eager_executable(tj_context *context, Env *env, Graph *graph) {
    EagerExecutable *eager = ENV_NEW(env, EagerExecutable, 1);
    if (!eager) {
        graph_free(graph);
        return NULL;
    }
    graph_move_to(graph, &context->env);
    *eager = (EagerExecutable){{run_eagerly, no_stats, destroy_eager}, context, graph};
    return &eager->executable;
}
