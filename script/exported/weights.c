/* The parameters, buffers and constants of an exported program. */
#include "script/exported/replay.h"
#include "tracer/core/objects.h"
#include "tracer/module/module.h"

#include <string.h>
#include <tracejit/ops.h>

/* A constant is built into the graph, where passes can read it. Without data it has to be a weight too. */
static bool is_weight(const ExportedPort *port) {
    return port->role != ROLE_USER && (port->role != ROLE_CONSTANT || !port->data);
}

static bool weight_type(Env *env, const ExportedProgram *program, int index, Type *type) {
    const ExportedType *recorded = program->graph->inputs.at[index].value->type;
    const ExportedPort *port = &program->inputs[index];
    *type = (Type){.dtype = recorded->dtype, .rank = recorded->rank};
    for (int axis = 0; axis < type->rank; axis++) {
        if (recorded->sizes[axis].formula)
            return env_fail(env, TJ_ERROR_UNSUPPORTED, "weight \"%.200s\" has a symbolic shape", port->name);
        type->dims[axis] = dim_const(recorded->sizes[axis].value);
    }
    Type stored = port->data ? type_of_array(port->data) : *type;
    return type_equal(type, &stored) ||
           env_fail(env, TJ_ERROR_FORMAT, "weight \"%.200s\" is stored as %s, but the graph takes %s",
                    port->name, type_label(&stored).text, type_label(type).text);
}

/* Layers are known to the tracer by PyTorch's names without the rank. */
static void describe_layer(Arena *arena, tj_module *module, const ExportedNode *node) {
    tj_module *layer = node->layer ? module_find_child(module, node->layer) : NULL;
    size_t length = layer ? strlen(node->layer_class) : 0;
    if (!length || strchr(node->layer_class, ' ')) return;
    bool ranked =
        length > 2 && node->layer_class[length - 1] == 'd' && strchr("123", node->layer_class[length - 2]);
    const char *type = arena_substring(arena, node->layer_class, length - 2 * ranked);
    if (type && !tj_has_type(layer, type)) tj_add_type(layer, type);
}

bool add_exported_weights(tj_module *module, const ExportedProgram *program) {
    Env *env = program->arena.env;
    SCRATCH_ARENA(scratch, env);
    Map weights_by_array = {0};
    for (int i = 0; i < program->graph->inputs.count && !env_failed(env); i++) {
        const ExportedPort *port = &program->inputs[i];
        Type type;
        if (port->role == ROLE_USER || !weight_type(env, program, i, &type) || !is_weight(port) ||
            port->is_repeated)
            continue;
        /* PyTorch saves all tensors without elements as one storage. */
        bool may_be_tied = port->data && type_static_count(&type);
        tj_tensor *tied = may_be_tied ? map_get_pointer(&weights_by_array, port->data) : NULL;
        PortKind kind = port->role == ROLE_PARAMETER ? PORT_PARAMETER : PORT_BUFFER;
        tj_tensor *weight = tied ? tj_tie_at(NULL, module, port->name, tied)
                                 : module_add_weight(module, port->name, kind, &type, port->data);
        if (!weight) break;
        map_put_pointer(&scratch, &weights_by_array, port->data, weight);
        weight->weight.optional = port->is_transient && port->data && (!tied || tied->weight.optional);
        if (kind == PORT_PARAMETER && program->graph->inputs.at[i].value->type->is_frozen)
            tj_set_frozen(module, port->name, true);
    }
    for (int g = 0; g < program->graphs.count; g++)
        for (int i = 0; i < program->graphs.at[g]->nodes.count && !env_failed(env); i++)
            describe_layer(&scratch, module, &program->graphs.at[g]->nodes.at[i]);
    return !env_failed(env);
}

/* What lies in one storage of the archive shares memory in PyTorch, which decides whether it can be written.
 */
static void note_storage(Replay *replay, tj_tensor *tensor, const ExportedPort *port) {
    Evaluation *eval = &replay->eval;
    Layout layout = dense_layout(&eval->arena, tensor_type(tensor), NULL);
    const void *storage = port;
    if (port->view) {
        layout.offset = dim_const(port->view->offset);
        for (int axis = 0; axis < port->view->rank; axis++)
            layout.strides[axis] = dim_const(port->view->strides[axis]);
        const char *key = arena_format(&eval->arena, "%p %s", (void *)port->holder, port->view->storage);
        const void *first = key ? map_get_string(&replay->storages, key) : NULL;
        if (first) storage = first;
        if (key) map_put_string(&eval->arena, &replay->storages, key, (void *)storage);
    }
    tensor_set_layout(tensor, &layout);
    note_stored(eval, tensor, is_weight(port) ? port->name : NULL, storage, &layout);
}

Item replay_weight(Replay *replay, int index) {
    Evaluation *eval = &replay->eval;
    const ExportedPort *port = &replay->program->inputs[index];
    tj_tensor *tensor = is_weight(port) ? tj_weight_at(NULL, eval->root, port->name)
                                        : tensor_from_array(eval->context, port->data);
    if (!tensor) return NO_ITEM;
    tj_dtype dtype = replay->program->graph->inputs.at[index].value->type->dtype;
    if (tj_dtype_of(tensor) == dtype) {
        note_storage(replay, tensor, port);
        return tensor_item(tensor);
    }
    /* The caller has converted the weight, and the program's dtypes are fixed. A write to the copy is
     * refused. */
    tensor = tj_cast_at(NULL, tensor, dtype);
    note_constant(eval, tensor);
    return tensor_item(tensor);
}
