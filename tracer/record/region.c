/* Recording control flow. A region keeps a journal of its writes to tensors from outside, which become more
 * results of its `if`, or more carried values of its `loop`. */
#include "tracer/core/objects.h"
#include "tracer/record/recording.h"

enum { MAX_LOOP_ATTEMPTS = 64 };

typedef struct Write {
    tj_tensor *tensor;
    Value
        *other; /* the value on the other side: outside while the region is current, inside while it is not */
} Write;

struct Region {
    Recording *recording;
    Region *outer;
    Block *block;
    int depth;
    bool active;
    VEC(Write *) writes;
    Map write_of;
};

Region *region_open(tj_context *context) {
    if (!context_ok(context)) return NULL;
    Recording *recording = context->recording;
    int depth = recording->region ? recording->region->depth + 1 : 1;
    if (depth >= MAX_BLOCK_DEPTH)
        return env_fail_null(&context->env, TJ_ERROR_LIMIT, "branches and loops nest more than %d deep",
                             MAX_BLOCK_DEPTH - 1);
    Block *block = block_new(recording->b.graph, recording->b.block);
    Region *region =
        block ? ARENA_KEEP(&recording->arena, (Region){recording, recording->region, block, depth}) : NULL;
    region_resume(region);
    return region;
}

static void cross_border(Region *region) {
    for (int i = 0; i < region->writes.count; i++) {
        Write *write = region->writes.at[i];
        Value *value = write->tensor->value;
        write->tensor->value = write->other;
        write->other = value;
    }
    region->active = !region->active;
    region->recording->region = region->active ? region : region->outer;
    region->recording->b.block = region->active ? region->block : region->block->outer;
}

void region_suspend(Region *region) {
    while (region && region->active)
        cross_border(region->recording->region);
}

void region_resume(Region *region) {
    if (region && !region->active) cross_border(region);
}

bool recording_assign(Recording *recording, tj_tensor *tensor, Value *value) {
    if (!value) return false;
    Region *region = recording->region;
    if (region && tensor->region != region && !map_get_pointer(&region->write_of, tensor)) {
        Arena *arena = &recording->arena;
        Write *write = ARENA_KEEP(arena, (Write){tensor, tensor->value});
        if (!write || !arena_retain(arena, tensor) || !VEC_PUSH(arena, &region->writes, write) ||
            !map_put_pointer(arena, &region->write_of, tensor, write))
            return false;
    }
    tensor->value = value;
    return true;
}

bool region_wrote(const Region *region, tj_tensor *tensor) {
    tj_tensor *root = tensor_root(tensor);
    if (!region || !root) return false;
    if (root->kind != TENSOR_RECORDED) root = map_get_pointer(&region->recording->inner_of, root);
    return root && map_get_pointer(&region->write_of, root);
}

/* What a tensor holds at the end of a suspended region. */
static Value *value_after(const Region *region, const tj_tensor *tensor) {
    const Write *write = map_get_pointer(&region->write_of, tensor);
    return write ? write->other : tensor->value;
}

/* The outer tensors that some regions write, each once. */
typedef struct Written {
    VEC(tj_tensor *) tensors;
    Map seen;
} Written;

/* Returns whether any is new. */
static bool collect_writes(const Region *region, Written *written) {
    Arena *arena = &region->recording->arena;
    int before = written->tensors.count;
    for (int i = 0; i < region->writes.count; i++) {
        tj_tensor *tensor = region->writes.at[i]->tensor;
        if (!map_get_pointer(&written->seen, tensor) &&
            map_put_pointer(arena, &written->seen, tensor, tensor))
            VEC_PUSH(arena, &written->tensors, tensor);
    }
    return written->tensors.count > before;
}

static void add_results(Region *region, Values values) {
    for (int i = 0; i < values.count; i++)
        block_add_result(region->recording->b.graph, region->block, values.at[i]);
}

static void add_written_results(Region *region, const Written *written) {
    for (int i = 0; i < written->tensors.count; i++)
        add_results(region, VALUES(value_after(region, written->tensors.at[i])));
}

static void assign_written(Recording *recording, const Written *written, Value *const *values) {
    for (int i = 0; i < written->tensors.count; i++)
        recording_assign(recording, written->tensors.at[i], values[i]);
}

bool record_if(tj_context *context, Value *condition, Region *then_region, Values then_results,
               Region *else_region, Values else_results, Value **results) {
    if (!context_ok(context)) return false;
    Recording *recording = context->recording;
    if (then_results.count != else_results.count)
        return env_fail(&context->env, TJ_ERROR_ARGUMENT, "if: one branch gives %d results, the other %d",
                        then_results.count, else_results.count);
    Written written = {0};
    collect_writes(then_region, &written);
    collect_writes(else_region, &written);
    add_results(then_region, then_results);
    add_results(else_region, else_results);
    add_written_results(then_region, &written);
    add_written_results(else_region, &written);
    Node *node = build_if(&recording->b, condition, then_region->block, else_region->block);
    if (!node) return false;
    for (int i = 0; i < then_results.count; i++)
        results[i] = node->results[i];
    assign_written(recording, &written, node->results + then_results.count);
    return context_ok(context);
}

typedef struct Loop {
    Recording *recording;
    LoopBody body;
    void *user;
    int count;   /* of the caller's carried values, which come before the written tensors */
    Type *types; /* of those, inside the body */
    Written written;
} Loop;

static bool build_iteration(Loop *loop, Iteration *iteration) {
    Recording *recording = loop->recording;
    Graph *graph = recording->b.graph;
    Region *region = region_open(recording->context);
    if (!region) return false;
    Block *block = region->block;
    *iteration = (Iteration){.region = region,
                             .number = block_add_parameter(graph, block, &(Type){.dtype = TJ_INT64})};
    for (int i = 0; i < loop->count; i++)
        block_add_parameter(graph, block, &loop->types[i]);
    for (int i = 0; i < loop->written.tensors.count; i++) {
        tj_tensor *tensor = loop->written.tensors.at[i];
        recording_assign(recording, tensor, block_add_parameter(graph, block, &tensor->value->type));
    }
    bool built = context_ok(recording->context);
    if (built) {
        iteration->carried = (Values){block->parameters.at + 1, loop->count};
        built = loop->body(loop->user, iteration);
    }
    region_suspend(region);
    if (!built || !context_ok(recording->context)) return false;
    if (iteration->next.count != loop->count)
        return env_fail(graph_env(graph), TJ_ERROR_ARGUMENT, "loop: the body takes %d values but gives %d",
                        loop->count, iteration->next.count);
    add_results(region, VALUES(iteration->go));
    add_results(region, values_of(&iteration->next));
    return context_ok(recording->context);
}

/* Builds the body until it writes nothing new and changes no extent that was taken to be fixed. */
static bool settle_loop(Loop *loop, Iteration *iteration) {
    Graph *graph = loop->recording->b.graph;
    for (int attempt = 0; attempt < MAX_LOOP_ATTEMPTS; attempt++) {
        if (!build_iteration(loop, iteration)) return false;
        bool writes_more = collect_writes(iteration->region, &loop->written);
        bool widened = loop_widen_carried(graph, iteration->region->block, loop->types, loop->count);
        if (!writes_more && !widened) return !env_failed(graph_env(graph));
    }
    return env_fail(graph_env(graph), TJ_ERROR_LIMIT, "loop: the body still changes after %d recordings",
                    MAX_LOOP_ATTEMPTS);
}

bool record_loop(tj_context *context, Value *most_iterations, Value *go, Values carried, LoopBody body,
                 void *user, ValueVec *results) {
    if (!context_ok(context)) return false;
    Recording *recording = context->recording;
    Loop loop = {recording, body, user, carried.count,
                 ARENA_NEW(&recording->arena, Type, (size_t)carried.count)};
    for (int i = 0; loop.types && i < carried.count; i++)
        loop.types[i] = *type_of(carried.at[i]);
    Iteration iteration;
    if (!loop.types || !settle_loop(&loop, &iteration)) return false;
    add_written_results(iteration.region, &loop.written);
    add_results(iteration.region, values_of(&iteration.stacked));

    int total = carried.count + loop.written.tensors.count;
    Value **initial = ARENA_NEW(&recording->arena, Value *, (size_t)total);
    for (int i = 0; initial && i < total; i++)
        initial[i] = i < carried.count ? carried.at[i] : loop.written.tensors.at[i - carried.count]->value;
    Node *node = initial ? build_loop(&recording->b, most_iterations, go, (Values){initial, total},
                                      iteration.region->block)
                         : NULL;
    if (!node) return false;
    assign_written(recording, &loop.written, node->results + carried.count);
    for (int i = 0; i < node->result_count; i++)
        if (i < carried.count || i >= total)
            VEC_PUSH(builder_arena(&recording->b), results, node->results[i]);
    return context_ok(context);
}
