/* Attributes that a call gives a parameter, or a view of one. A copy would miss what training does to the
 * parameter between calls, so the phase notes how to make the view again. */
#include "script/attributes.h"
#include "script/eval/ops.h"
#include "tracer/core/objects.h"

typedef struct Home {
    int module, place;
    bool is_left; /* the call has put another tensor there */
} Home;

static bool is_parameter(const Evaluation *eval, const tj_tensor *tensor) {
    const Declared *declared = map_get_pointer(&eval->declared, tensor);
    return declared && declared->kind == PORT_PARAMETER;
}

void parameters_add(Parameters *parameters, int module, int place, Item before, Item after) {
    Evaluation *eval = parameters->eval;
    if (before.kind != ITEM_TENSOR || !is_parameter(eval, before.tensor)) return;
    const Home *known = map_get_pointer(&parameters->homes, before.tensor);
    if (known && !known->is_left) return;
    Home home = {module, place, !items_identical(before, after)};
    map_put_pointer(&eval->arena, &parameters->homes, before.tensor, ARENA_KEEP(&eval->arena, home));
}

bool shows_parameter(const Parameters *parameters, tj_tensor *tensor) {
    const Home *home = map_get_pointer(&parameters->homes, tensor_root(tensor));
    return home && !home->is_left;
}

/* One that the call has replaced is trained no further, in PyTorch either. */
static bool can_be_trained(const void *user, const tj_tensor *root) {
    const Parameters *parameters = user;
    const Home *home = map_get_pointer(&parameters->homes, root);
    return is_parameter(parameters->eval, root) && !(home && home->is_left);
}

/* Fixes it to the example's, unless data decides it. */
static bool make_constant(Evaluation *eval, Dim *dim) {
    if (dim_is_const(*dim)) return true;
    if (!recording_example_extent(eval->context, *dim, &(int64_t){0})) return false;
    *dim = dim_const(tracer_fix_dim(eval->context, *dim));
    return true;
}

/* NULL, or why it cannot be made again. */
static const char *describe_view(Evaluation *eval, tj_tensor *tensor, Reference *reference) {
    tj_tensor *root = tensor_root(tensor);
    reference->is_whole = true;
    for (const tj_tensor *view = tensor; view != root; view = view->base) {
        reference->is_detached |= view->op == OP_DETACH;
        reference->is_whole &= view->op == OP_DETACH || view->op == OP_IDENTITY;
        if (view->op == OP_CONJUGATE || view->type.dtype != root->type.dtype)
            return "a parameter's memory as other numbers";
    }
    if (reference->is_whole) return NULL;
    Layout *layout = &reference->layout;
    *layout = tensor_layout(&eval->arena, tensor);
    Layout own = tensor_layout(&eval->arena, root);
    if (layout->knowledge != LAYOUT_EXACT || layout_is_dense(&eval->arena, &own, NULL).truth != TRUTH_ALWAYS)
        return "a view of a parameter that is not contiguous";
    bool is_known_now = make_constant(eval, &layout->offset);
    for (int axis = 0; is_known_now && axis < layout->type.rank; axis++)
        is_known_now =
            make_constant(eval, &layout->type.dims[axis]) && make_constant(eval, &layout->strides[axis]);
    return is_known_now ? NULL : "a part of a parameter that only the run picks";
}

const Reference *reference_for(const Parameters *parameters, Arena *arena, tj_tensor *tensor,
                               const char *name) {
    Evaluation *eval = parameters->eval;
    const char *obstacle = NULL;
    if (shows_parameter(parameters, tensor)) {
        const Home *home = map_get_pointer(&parameters->homes, tensor_root(tensor));
        Reference reference = {home->module, home->place};
        obstacle = describe_view(eval, tensor, &reference);
        if (!obstacle) return ARENA_KEEP(arena, reference);
    } else if (can_be_trained(parameters, tensor_root(tensor))) {
        obstacle = "a parameter that is no module's attribute";
    } else if (may_come_from(eval, tensor, can_be_trained, parameters)) {
        obstacle = "a tensor that only the run tells from a parameter";
    }
    if (obstacle)
        eval_refuse(eval, "the call leaves in '%s' %s, which could not follow later training; clone it", name,
                    obstacle);
    return NULL;
}

void spell_reference(Text *text, const Reference *reference) {
    const Layout *layout = &reference->layout;
    text_format(text, "@%d.%d/%d%d+%lld", reference->module, reference->place, reference->is_detached,
                reference->is_whole, (long long)layout->offset.constant);
    for (int axis = 0; axis < layout->type.rank; axis++)
        text_format(text, "[%lld*%lld]", (long long)layout->type.dims[axis].constant,
                    (long long)layout->strides[axis].constant);
}

Item follow_reference(Evaluation *eval, const Reference *reference) {
    Item item = eval->modules.at[reference->module]->contents.items.at[reference->place];
    const Layout *layout = &reference->layout;
    if (!reference->is_whole)
        item = call_op(eval, "as_strided",
                       POSITIONAL(item, dims_item(eval, type_dims(&layout->type)),
                                  dims_item(eval, (Dims){layout->strides, layout->type.rank}),
                                  dim_item(layout->offset)));
    return reference->is_detached ? call_op(eval, "detach", POSITIONAL(item)) : item;
}
