#include "jit/weights.h"

#include "jit/lower/lower.h"

/* Tied weights may be different arrays on one memory. */
typedef struct Memory {
    const void *start;
    size_t bytes;
} Memory;

/* Lowering sees a complex constant as twice as many reals. */
static bool is_large(const Array *array) {
    return array->count > MOST_FOLDED_ELEMENTS / (dtype_is(array->dtype, DTYPE_COMPLEX) ? 2 : 1);
}

int weight_number(const Weights *weights, const Array *array) {
    /* A small constant may lie on a weight's memory with a wider dtype, and passes read it. */
    if (!is_large(array)) return NONE;
    const int *number =
        map_get(&weights->numbers, &(Memory){array->data, array_bytes(array)}, sizeof(Memory));
    return number ? *number : NONE;
}

static bool add_weight(Arena *arena, Weights *weights, Array *array) {
    int *number = arena_copy(arena, &weights->arrays.count, 1, sizeof(int));
    if (!number || !VEC_PUSH(arena, &weights->arrays, array)) return false;
    array_retain(array);
    weights->constant_count++;
    return map_put(arena, &weights->numbers, &(Memory){array->data, array_bytes(array)}, sizeof(Memory),
                   number);
}

static bool collect_in_block(Arena *arena, const Block *block, Weights *weights) {
    for (const Node *node = block->first; node; node = node->next) {
        Array *data = node->attrs->data;
        if (data && is_large(data) && weight_number(weights, data) == NONE &&
            !add_weight(arena, weights, data))
            return false;
        for (int i = 0; i < node->block_count; i++)
            if (!collect_in_block(arena, node->blocks[i], weights)) return false;
    }
    return true;
}

bool weights_collect(Arena *arena, const Graph *graph, Weights *weights) {
    bool done = collect_in_block(arena, graph->body, weights);
    for (int i = 0; done && i < graph->inputs.count; i++)
        done = VEC_PUSH(arena, &weights->arrays, NULL);
    return done;
}

void weights_release(Weights *weights) {
    for (int i = 0; i < weights->constant_count; i++)
        array_release(weights->arrays.at[i]);
}
