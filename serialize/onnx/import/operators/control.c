/* If and Loop. Each becomes a node with blocks where it can. ONNX allows more than the graph does: branches
 * that differ in rank, loops that build sequences or choose axes by their counter. Such a node is decided or
 * unrolled during the import instead, which takes its conditions being known. */
#include "serialize/onnx/import/importer.h"

#include "ir/control.h"

enum { MOST_UNROLLED_ITERATIONS = 4096 };

/* Takes a failure back out of the Env, unless another way would meet it too. */
static bool take_failure(Site *s, tj_error *failure) {
    Importer *importer = s->importer;
    *failure = importer->env->error;
    if (failure->status == TJ_ERROR_MEMORY || failure->status == TJ_ERROR_LIMIT ||
        importer->report.needs_examples)
        return false;
    env_clear(importer->env);
    return true;
}

/* The truth of a condition that is needed because of `failure`, which is reported if it cannot be had. */
static bool decide(Site *s, Value *condition, const tj_error *failure) {
    if (site_ok(s) && availability_of(s, condition) == KNOWN_WHEN_RUNNING)
        env_pass_on(s->importer->env, failure);
    return known_int(s, condition, "the condition") != 0;
}

/* ---- If */

static Item **translate_branch(Site *s, bool taken) {
    const Onnx__GraphProto *graph = attribute_graph(s, taken ? "then_branch" : "else_branch");
    if (!graph || !require_length(s->b, "a branch's list of outputs", (int)graph->n_output, s->output_count))
        return NULL;
    return translate_subgraph(s, graph, NULL, 0);
}

static Block *branch_as_block(Site *s, bool taken) {
    Builder outer = *s->b, nested = builder_nested(s->b);
    if (!site_ok(s)) return NULL;
    *s->b = nested;
    Item **results = translate_branch(s, taken);
    for (int i = 0; results && i < s->output_count; i++) {
        Value *result = item_tensor(s, results[i]);
        if (result) block_add_result(nested.graph, nested.block, result);
    }
    *s->b = outer;
    return nested.block;
}

Value *translate_if(Site *s) {
    Value *condition = build_as_scalar(s->b, operand(s, 0));
    tj_error failure = {0};
    if (!site_ok(s)) return NULL;
    if (availability_of(s, condition) != KNOWN_NOW) {
        Block *then_block = branch_as_block(s, true);
        const Node *node = build_if(s->b, condition, then_block, branch_as_block(s, false));
        for (int i = 0; node && i < node->result_count; i++)
            set_output(s, i, node->results[i]);
        if (site_ok(s) || !take_failure(s, &failure)) return NULL;
    }
    Item **results = translate_branch(s, decide(s, condition, &failure));
    for (int i = 0; results && i < s->output_count; i++)
        s->outputs[i] = results[i];
    return NULL;
}

/* ---- Loop */

enum { LOOP_INPUTS = 2 /* the iterations and the condition, before the carried values */ };

typedef struct Loop {
    const Onnx__GraphProto *body;
    int carried, results; /* the results are the carried values and then the stacked ones */
    Value *most_iterations, *go;
} Loop;

static const Onnx__TypeProto__Tensor *declared_tensor(const Onnx__ValueInfoProto *declared) {
    return declared->type ? declared->type->tensor_type : NULL;
}

/* By a cast, since a storage dtype has no constants. */
static Value *no_elements(Site *s, tj_dtype dtype, Dims shape) {
    return build_cast(s->b, build_full(s->b, TJ_FLOAT32, shape, 0), dtype);
}

/* A body may declare its counter and condition as vectors of one. */
static Item *scalar_item(Site *s, Value *scalar, const Onnx__ValueInfoProto *declared) {
    const Onnx__TypeProto__Tensor *type = declared_tensor(declared);
    bool is_vector = type && type->shape && type->shape->n_dim == 1;
    return item_new(s, (Item){.value = is_vector ? build_unsqueeze(s->b, scalar, 0) : scalar});
}

/* `state` holds two spare items and then the carried ones. Gives the results, and whether to go on. A loop
 * without a condition ignores its body's. */
static Item **translate_iteration(Site *s, const Loop *loop, Value *iteration, Item **state, Value **go) {
    Value *running = build_int(s->b, TJ_BOOL, true);
    state[0] = scalar_item(s, iteration, loop->body->input[0]);
    state[1] = scalar_item(s, running, loop->body->input[1]);
    Item **outputs = translate_subgraph(s, loop->body, state, LOOP_INPUTS + loop->carried);
    if (!outputs) return NULL;
    *go = has_operand(s, 1) ? build_as_scalar(s->b, item_tensor(s, outputs[0])) : running;
    return outputs + 1;
}

/* A stacked value must have one shape. Where its extents are worked out anew on each iteration, those that
 * the body declares stand in, and the reshape checks them. */
static Value *with_declared_extents(Site *s, Value *x, const Onnx__ValueInfoProto *declared) {
    const Onnx__TypeProto__Tensor *type = declared_tensor(declared);
    if (!type || !type->shape || type->shape->n_dim != (size_t)rank_of(x)) return x;
    Type shape = *type_of(x);
    for (int axis = 0; axis < shape.rank; axis++) {
        const Onnx__TensorShapeProto__Dimension *dimension = type->shape->dim[axis];
        if (!dimension->has_dim_value || dimension->dim_value < 0 ||
            !dim_is_local(shape.dims[axis], s->b->block))
            continue;
        require_size(s->b, shape.dims[axis], RELATION_EQUAL, dim_const(dimension->dim_value),
                     "a scan output must have its declared shape");
        shape.dims[axis] = dim_const(dimension->dim_value);
    }
    return build_reshape(s->b, x, type_dims(&shape));
}

/* The graph stacks only what it can see to keep its shape. ONNX promises that of every scan output, also of
 * one whose extents each iteration works out anew. Such a value's elements are carried in a growing vector,
 * its shapes are stacked in its place, and after the loop the two are put together. */
typedef struct Gathered {
    int result; /* among the loop's */
    Type type;  /* in the body */
} Gathered;

typedef struct Body {
    Block *block;
    VEC(Gathered) gathered; /* their vectors follow the other carried values */
} Body;

static Value *carry_elements(Site *s, Value *x) {
    Type vector = type_make(dtype_of(x), DIMS(graph_fresh_symbol(s->b->graph, "n")));
    Value *earlier = site_ok(s) ? block_add_parameter(s->b->graph, s->b->block, &vector) : NULL;
    return build_concat(s->b, VALUES(earlier, build_merge_axes(s->b, x, 0, rank_of(x))), 0);
}

/* After no iterations, the extents that only an iteration could tell are zero. */
static Value *regain_shape(Site *s, Value *elements, Value *shapes, Type type, const Block *body) {
    Builder *b = s->b;
    Value *zeros = build_full(b, TJ_INT64, DIMS(dim_const(1), dim_const(type.rank)), 0);
    Value *shape = build_reduce(b, OP_REDUCE_MAX, build_concat(b, VALUES(zeros, shapes), 0), INTS(0), false);
    require_true(b, build_binary(b, OP_EQUAL, shapes, shape), "a scan output must keep its shape");
    for (int axis = 0; axis < type.rank; axis++)
        if (dim_is_local(type.dims[axis], body))
            type.dims[axis] = extent_in(s, build_index(b, shape, 0, dim_const(axis)), "an extent");
    return build_reshape(b, elements, dims_joined(b, DIMS(dim_of(shapes, 0)), type_dims(&type)));
}

/* A loop whose iterations are known is better unrolled than gathered. */
static bool has_known_iterations(Site *s, const Loop *loop, const Value *go) {
    return availability_of(s, loop->most_iterations) == KNOWN_NOW &&
           availability_of(s, loop->go) == KNOWN_NOW && availability_of(s, go) == KNOWN_NOW;
}

static ValueVec body_results(Site *s, const Loop *loop, Item **items, const Value *go, Body *body) {
    ValueVec results = {0}, stacked = {0};
    for (int i = 0; i < loop->results && site_ok(s); i++) {
        Value *x = item_tensor(s, items[i]);
        if (x && i >= loop->carried) x = with_declared_extents(s, x, loop->body->output[1 + i]);
        if (x && i >= loop->carried && has_local_extent(x, body->block) &&
            !has_known_iterations(s, loop, go)) {
            VEC_PUSH(s->arena, &body->gathered, (Gathered){i, *type_of(x)});
            VEC_PUSH(s->arena, &results, carry_elements(s, x));
            x = build_sizes(s->b, dims_of(x));
        }
        VEC_PUSH(s->arena, i < loop->carried ? &results : &stacked, x);
    }
    for (int i = 0; i < stacked.count; i++)
        VEC_PUSH(s->arena, &results, stacked.at[i]);
    return results;
}

static Body translate_body(Site *s, const Loop *loop, const Type *types) {
    Item **state = ARENA_NEW(s->arena, Item *, LOOP_INPUTS + loop->carried);
    ValueVec results = {0};
    Value *go = NULL;
    Body body = {0};
    LoopBody open;
    if (body_begin(s->b, &open, types, loop->carried)) {
        body.block = open.block;
        for (int i = 0; i < loop->carried; i++)
            state[LOOP_INPUTS + i] = item_new(s, (Item){.value = open.carried[i]});
        Item **items = translate_iteration(s, loop, open.iteration, state, &go);
        if (items) results = body_results(s, loop, items, go, &body);
    }
    body_end(s->b, &open, go, values_of(&results));
    return site_ok(s) ? body : (Body){0};
}

static void set_loop_outputs(Site *s, const Loop *loop, const Body *body, const Node *node) {
    for (int i = 0, done = 0; i < loop->results; i++) {
        Value *result = node->results[i < loop->carried ? i : i + body->gathered.count];
        if (done < body->gathered.count && body->gathered.at[done].result == i) {
            result = regain_shape(s, node->results[loop->carried + done], result,
                                  body->gathered.at[done].type, body->block);
            done++;
        }
        set_output(s, i, result);
    }
}

static void loop_as_node(Site *s, const Loop *loop) {
    int count;
    Value **given = operands_from(s, LOOP_INPUTS, &count);
    Value **initial = ARENA_NEW(s->arena, Value *, loop->results);
    Type *types = ARENA_NEW(s->arena, Type, count);
    if (!site_ok(s)) return;
    for (int i = 0; i < count; i++)
        types[i] = *type_of(initial[i] = given[i]);
    Body body;
    do
        body = translate_body(s, loop, types);
    while (body.block && loop_widen_carried(s->b->graph, body.block, types, count));
    for (int i = 0; i < body.gathered.count; i++)
        initial[count++] = no_elements(s, body.gathered.at[i].type.dtype, DIMS(dim_const(0)));
    const Node *node =
        build_loop(s->b, loop->most_iterations, loop->go, (Values){initial, count}, body.block);
    if (node) set_loop_outputs(s, loop, &body, node);
}

/* What is stacked from no iterations has only its declared type to go by. */
static Value *empty_stack(Site *s, const Onnx__ValueInfoProto *declared) {
    const Onnx__TypeProto__Tensor *type = declared_tensor(declared);
    tj_dtype dtype;
    if (!onnx_dtype(s->importer->env, type ? type->elem_type : 0, &dtype)) return NULL;
    Dims shape = DIMS(dim_const(0));
    for (size_t axis = 0; type->shape && axis < type->shape->n_dim && axis < TJ_MAX_RANK; axis++)
        shape = dims_joined(s->b, shape, DIMS(dim_const(max_int(type->shape->dim[axis]->dim_value, 0))));
    return no_elements(s, dtype, shape);
}

static void unroll_loop(Site *s, const Loop *loop, const tj_error *failure) {
    Builder *b = s->b;
    Item **state = ARENA_NEW(s->arena, Item *, LOOP_INPUTS + loop->carried);
    ValueVec *stacks = ARENA_NEW(s->arena, ValueVec, loop->results);
    Value *go = loop->go;
    for (int i = 0;
         i < loop->carried && site_require(s, has_operand(s, LOOP_INPUTS + i), "a carried value is missing");
         i++)
        state[LOOP_INPUTS + i] = s->inputs[LOOP_INPUTS + i];
    for (int64_t iteration = 0; site_ok(s); iteration++) {
        Value *counter = build_int(b, TJ_INT64, iteration);
        if (!decide(s, build_binary(b, OP_LESS, counter, loop->most_iterations), failure) ||
            !decide(s, go, failure))
            break;
        if (iteration == MOST_UNROLLED_ITERATIONS)
            env_fail(builder_env(b), TJ_ERROR_LIMIT, "it has over %d trips, and must be unrolled: %s",
                     MOST_UNROLLED_ITERATIONS, failure->message);
        Item **items = translate_iteration(s, loop, counter, state, &go);
        for (int i = 0; items && i < loop->results; i++)
            if (i < loop->carried)
                state[LOOP_INPUTS + i] = items[i];
            else
                VEC_PUSH(s->arena, &stacks[i], item_tensor(s, items[i]));
    }
    for (int i = 0; i < s->output_count && site_ok(s); i++)
        if (i < loop->carried)
            s->outputs[i] = state[LOOP_INPUTS + i];
        else
            set_output(s, i,
                       stacks[i].count ? build_stack(b, values_of(&stacks[i]), 0)
                                       : empty_stack(s, loop->body->output[1 + i]));
}

Value *translate_loop(Site *s) {
    Loop loop = {.body = attribute_graph(s, "body"),
                 .carried = (int)max_int(s->input_count - LOOP_INPUTS, 0)};
    if (!loop.body || !require_length(s->b, "the body's list of inputs", (int)loop.body->n_input,
                                      LOOP_INPUTS + loop.carried))
        return NULL;
    loop.results = (int)loop.body->n_output - 1;
    site_require(s, loop.results >= loop.carried && loop.results >= s->output_count,
                 "the body has too few outputs");
    site_require(s, has_operand(s, 0) || has_operand(s, 1),
                 "it has neither a trip count nor a condition, and would never end");
    loop.most_iterations =
        has_operand(s, 0) ? build_as_scalar(s->b, operand(s, 0)) : build_int(s->b, TJ_INT64, INT64_MAX);
    loop.go = has_operand(s, 1) ? build_as_scalar(s->b, operand(s, 1)) : build_int(s->b, TJ_BOOL, true);
    if (!site_ok(s)) return NULL;
    tj_error failure;
    loop_as_node(s, &loop);
    if (!site_ok(s) && take_failure(s, &failure)) unroll_loop(s, &loop, &failure);
    return NULL;
}
