#include "jit/weights.h"

#include "jit/lower/lower.h"
#include "support/file.h"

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

static bool collect_files(Arena *arena, const Graph *graph, Weights *weights) {
    SCRATCH_ARENA(scratch, arena->env);
    Map seen = {0};
    for (int i = 0; i < graph->arrays.count; i++) {
        Blob *file = as_mapped_blob(graph->arrays.at[i]->owner);
        if (!file || map_get_pointer(&seen, file)) continue;
        if (!map_put_pointer(&scratch, &seen, file, file) || !arena_retain(arena, file) ||
            !VEC_PUSH(arena, &weights->files, file))
            return false;
    }
    return true;
}

bool weights_collect(Arena *arena, const Graph *graph, Weights *weights) {
    bool done = collect_in_block(arena, graph->body, weights) && collect_files(arena, graph, weights);
    for (int i = 0; done && i < graph->inputs.count; i++)
        done = VEC_PUSH(arena, &weights->arrays, NULL);
    return done;
}

size_t weights_bytes(const Weights *weights) {
    size_t bytes = 0;
    for (int i = 0; i < weights->constant_count; i++)
        bytes += array_bytes(weights->arrays.at[i]);
    return bytes;
}

void weights_drop_pages(const Weights *weights) {
    for (int i = 0; i < weights->files.count; i++) {
        Blob *file = weights->files.at[i];
        blob_drop_pages(&file->shared, file->bytes, file->size);
    }
}

void weights_release(Weights *weights) {
    for (int i = 0; i < weights->constant_count; i++)
        array_release(weights->arrays.at[i]);
}
