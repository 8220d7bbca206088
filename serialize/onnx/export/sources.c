/* Constants, sizes and counting: the ops that start from no tensor, or give none. */
#include "serialize/onnx/export/emitter.h"

/* tensor_of makes a constant where it is used. */
static void emit_constant(Emitter *emitter, const Node *node) {
    (void)emitter, (void)node;
}

static void emit_sizes(Emitter *emitter, const Node *node) {
    Dims values = node->attrs->values;
    const char *tensor =
        node->attrs->keep_dims ? dims_tensor(emitter, values) : dim_scalar(emitter, values.at[0]);
    if (emitter->tensors[node->results[0]->id])
        conclude(emitter, "Identity", NAMES(tensor));
    else
        emitter->tensors[node->results[0]->id] = tensor;
}

static void emit_iota(Emitter *emitter, const Node *node) {
    Dim count = node->attrs->shape.at[0];
    if (emitter->opset >= 11) {
        const char *start = dim_scalar(emitter, dim_const(0)), *step = dim_scalar(emitter, dim_const(1));
        conclude(emitter, "Range", NAMES(start, dim_scalar(emitter, count), step));
        return;
    }
    const char *one = scalar_tensor(emitter, TJ_FLOAT32, 1), *shape = dims_tensor(emitter, DIMS(count));
    const char *ones = compute(emitter, "Expand", NAMES(one, shape), type_make(TJ_FLOAT32, DIMS(count)));
    const char *places =
        compute(emitter, "NonZero", NAMES(ones), type_make(TJ_INT64, DIMS(dim_const(1), count)));
    const char *row = compute(emitter, "Gather", NAMES(places, dim_scalar(emitter, dim_const(0))),
                              *type_of(node->results[0]));
    /* This changes nothing, but tells a reader how many there are. */
    conclude(emitter, "Reshape", NAMES(row, shape));
}

static void emit_bind_size(Emitter *emitter, const Node *node) {
    bind_symbol(emitter, node->attrs->name, tensor_of(emitter, node->inputs[0]), NULL, 0);
}

const Rule source_export_rules[] = {
    {OP_CONSTANT, "Constant", .emit = emit_constant},
    {OP_SIZES, "Shape", .emit = emit_sizes},
    {OP_IOTA, "Range", .emit = emit_iota},
    {OP_BIND_SIZE, "Reshape", .emit = emit_bind_size},
    {OP_COUNT},
};
