#include "jit/program_cache.h"

#include "ir/passes/integer_products.h"
#include "jit/lower/flatten.h"
#include "runtime/lapack/lapack.h"
#include "source_digests.h"

#include <string.h>

typedef struct Describer {
    Text *key;
    const Weights *weights;
    bool is_complete;
} Describer;

static void add_number(Describer *d, int64_t number) {
    text_append(d->key, &number, sizeof number);
}

static void add_string(Describer *d, const char *string) {
    add_number(d, string ? (int64_t)strlen(string) : NONE);
    if (string) text_put(d->key, string);
}

static void add_dims(Describer *d, Dims dims) {
    add_number(d, dims.count);
    for (int i = 0; i < dims.count; i++) {
        add_number(d, dims.at[i].constant);
        if (dims.at[i].sum) dim_print(d->key, dims.at[i]);
        text_append(d->key, "", 1);
    }
}

static void add_array(Describer *d, Array *array) {
    int weight = weight_number(d->weights, array);
    add_number(d, weight);
    if (weight != NONE) {
        add_number(d, array_has_small_bytes(array));
        return;
    }
    Digest elements = digest_bytes(array->data, array_bytes(array));
    text_append(d->key, &elements, sizeof elements);
}

static void add_attribute(Describer *d, AttrKind kind, const void *field) {
    switch (kind) {
    case ATTR_INT:
    case ATTR_REAL: text_append(d->key, field, sizeof(int64_t)); break;
    case ATTR_BOOL: break;
    case ATTR_DTYPE: add_number(d, *(const tj_dtype *)field); break;
    case ATTR_MODE: add_number(d, *(const Mode *)field); break;
    case ATTR_STRING: add_string(d, *(const char *const *)field); break;
    case ATTR_INTS:
        add_number(d, ((const Ints *)field)->count);
        text_append(d->key, ((const Ints *)field)->at,
                    (size_t)((const Ints *)field)->count * sizeof(int64_t));
        break;
    case ATTR_DIMS: add_dims(d, *(const Dims *)field); break;
    case ATTR_ARRAY: add_array(d, *(Array *const *)field); break;
    case ATTR_CALLEE: d->is_complete = false; break;
    }
}

static void add_uses(Describer *d, Value *const *values, int count) {
    add_number(d, count);
    for (int i = 0; i < count; i++)
        add_number(d, values[i]->id);
}

static void add_definitions(Describer *d, Value *const *values, int count) {
    add_uses(d, values, count);
    for (int i = 0; i < count; i++) {
        add_number(d, values[i]->type.dtype);
        add_dims(d, type_dims(&values[i]->type));
    }
}

static void add_block(Describer *d, const Block *block) {
    add_definitions(d, block->parameters.at, block->parameters.count);
    for (const Node *node = block->first; node; node = node->next) {
        add_number(d, node->op);
        if (op_is(node->op, OP_LAPACK)) add_number(d, lapack_leaves_to_loop(node->op));
        add_uses(d, node->inputs, node->input_count);
        for (AttrKey key = 0; node->attrs != &no_attrs && key < ATTR_KEY_COUNT; key++) {
            if (!attr_present(node->attrs, key)) continue;
            add_number(d, key);
            add_attribute(d, attr_table[key].kind, attr_field(node->attrs, key));
        }
        add_number(d, ATTR_KEY_COUNT);
        add_string(d, node->origin.place);
        add_string(d, node->origin.module);
        for (int i = 0; i < node->block_count; i++)
            add_block(d, node->blocks[i]);
        add_definitions(d, node->results, node->result_count);
    }
    add_number(d, OP_COUNT);
    add_uses(d, block->results.at, block->results.count);
}

static void add_ports(Describer *d, const PortVec *ports) {
    for (int i = 0; i < ports->count; i++) {
        add_number(d, ports->at[i].kind);
        add_string(d, ports->at[i].name);
    }
}

bool describe_graph(Text *key, const Graph *graph, const Weights *weights) {
    Describer d = {key, weights, true};
    add_block(&d, graph->body);
    add_ports(&d, &graph->inputs);
    add_ports(&d, &graph->outputs);
    return d.is_complete;
}

bool describe_compilation(Text *key, const Target *target, const Graph *graph, const Weights *weights) {
    add_string(&(Describer){key}, COMPILER_DIGEST);
    add_string(&(Describer){key}, target->identity.text);
    return describe_graph(key, graph, weights) && target->identity.text[0] != '\0';
}

const Program *program_cache_read(const DiskCache *cache, Arena *arena, Digest key) {
    Arena scratch = {.env = arena->env};
    CachedBytes entry = cache_read(cache, &scratch, CACHED_PROGRAM, key);
    Program *program = entry.bytes ? program_allocate(arena, entry.size) : NULL;
    if (program) memcpy(program, entry.bytes, entry.size);
    arena_free(&scratch);
    return program;
}

void program_cache_write(const DiskCache *cache, const Env *env, Digest key, const Program *program) {
    cache_write(cache, env, CACHED_PROGRAM, key, program, (size_t)program->bytes);
}
