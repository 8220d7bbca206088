#include "ir/loops.h"

bool body_begin(Builder *b, LoopBody *body, const Type *carried, int count) {
    *body = (LoopBody){.outer = *b};
    Builder nested = builder_nested(b);
    body->carried = ARENA_NEW(builder_arena(b), Value *, count);
    if (!builder_ok(b)) return false;
    *b = nested;
    body->block = nested.block;
    Type counter = type_scalar(TJ_INT64);
    body->iteration = block_add_parameter(b->graph, body->block, &counter);
    for (int i = 0; i < count; i++)
        body->carried[i] = block_add_parameter(b->graph, body->block, &carried[i]);
    return builder_ok(b);
}

void body_end(Builder *b, LoopBody *body, Value *go, Values results) {
    if (builder_ok(b)) block_add_result(b->graph, body->block, go);
    for (int i = 0; i < results.count && builder_ok(b); i++)
        block_add_result(b->graph, body->block, results.at[i]);
    *b = body->outer;
}

Node *build_repeat(Builder *b, Dim iterations, Values initial, int result_count, LoopStep step, void *user) {
    Type *types = ARENA_NEW(builder_arena(b), Type, initial.count);
    Value **results = ARENA_NEW(builder_arena(b), Value *, result_count);
    Value *always = build_int(b, TJ_BOOL, true);
    if (!builder_ok(b)) return NULL;
    for (int i = 0; i < initial.count; i++)
        types[i] = *type_of(initial.at[i]);
    LoopBody body;
    if (body_begin(b, &body, types, initial.count)) step(b, user, body.iteration, body.carried, results);
    for (int i = 0; i < initial.count; i++)
        if (rank_of(results[i]) == types[i].rank)
            results[i] = build_reshape(b, results[i], type_dims(&types[i]));
    body_end(b, &body, always, (Values){results, result_count});
    return builder_ok(b) ? build_loop(b, build_size(b, iterations), always, initial, body.block) : NULL;
}
