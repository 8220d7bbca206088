/* Custom ops, as nodes of their own domains. */
#include "ir/custom.h"
#include "serialize/onnx/export/emitter.h"

#include <string.h>

/* The domain's entry in the model's list of opsets, at the latest version that any of its ops has. */
static char *import_domain(Emitter *emitter, const CustomOp *op) {
    Arena *arena = &emitter->arena;
    char *domain = arena_substring(arena, op->name, (size_t)(strrchr(op->name, '.') - op->name));
    Onnx__OperatorSetIdProto *opset = domain ? import_opset(emitter, domain) : NULL;
    if (opset && opset->version < op->options.onnx_version) opset->version = op->options.onnx_version;
    return domain;
}

/* An empty list is written too, since the default may be another. */
static void with_list(Emitter *emitter, const tj_attribute *given) {
    size_t count = (size_t)given->count;
    if (given->kind == TJ_ATTRIBUTE_INTEGERS) {
        add_attribute(emitter, given->name,
                      ATTRIBUTE(INTS, .n_ints = count, .ints = (int64_t *)given->integers));
        return;
    }
    float *floats = ARENA_NEW(&emitter->arena, float, count);
    for (size_t i = 0; floats && i < count; i++)
        floats[i] = (float)given->reals[i];
    add_attribute(emitter, given->name, ATTRIBUTE(FLOATS, .n_floats = count, .floats = floats));
}

static void emit_custom(Emitter *emitter, const Node *node) {
    const CustomCallee *callee = node->attrs->callee;
    char *domain = import_domain(emitter, callee->op);
    conclude(emitter, strrchr(callee->op->name, '.') + 1, input_tensors(emitter, node));
    if (env_failed(emitter->arena.env)) return;
    emitter->last->domain = domain;
    for (int i = 0; i < callee->op->options.attribute_count; i++) {
        const tj_attribute *attribute = &callee->attributes[i];
        switch (attribute->kind) {
        case TJ_ATTRIBUTE_INTEGER: with_int(emitter, attribute->name, attribute->integer); break;
        case TJ_ATTRIBUTE_REAL: with_float(emitter, attribute->name, attribute->real); break;
        case TJ_ATTRIBUTE_TEXT: with_string(emitter, attribute->name, attribute->text); break;
        case TJ_ATTRIBUTE_INTEGERS:
        case TJ_ATTRIBUTE_REALS: with_list(emitter, attribute); break;
        }
    }
}

const Rule custom_export_rules[] = {
    {OP_CUSTOM, "custom", .emit = emit_custom},
    {OP_COUNT},
};
