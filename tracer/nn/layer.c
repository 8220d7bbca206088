/* The frame of a layer. */
#include "tracer/nn/layer.h"

#include "tracer/module/module.h"

bool layer_begin(Layer *layer, const char *place, const char *op, tj_module *parent, const char *name,
                 tj_tensor *x, void *options, size_t options_size, const void *given) {
    layer->context = parent ? tj_module_context(parent) : tj_context_of(x);
    layer->b = op_scope_begin(&layer->scope, layer->context, place, op);
    if (!layer->b) return false;
    layer->module = name ? tj_child(parent, "%s", name) : parent;
    if (layer->module) op_scope_in_layer(&layer->scope, module_path(layer->module));
    if (options_read(builder_env(layer->b), options, options_size, given) && tensor_check(layer->context, x))
        return true;
    op_scope_end(&layer->scope, NULL);
    return false;
}

tj_tensor *layer_result(Layer *layer, Value *value) {
    return op_scope_result(&layer->scope, value);
}

bool layer_is(Layer *layer, const char *type) {
    if (!layer->module) build_fail(layer->b, "the module is NULL");
    return tj_add_type(layer->module, type) != NULL;
}

bool layer_needs(Layer *layer, const char *option, int64_t value) {
    if (value < 1 || value > MAX_ELEMENTS)
        build_fail(layer->b, "the option `%s` must be a positive size, not %lld", option, (long long)value);
    return builder_ok(layer->b);
}

bool layer_needs_rank(Layer *layer, const Value *x, int least, int most) {
    if (rank_of(x) < least || rank_of(x) > most)
        build_fail(layer->b, "input %s must have %s%d axes", dims_label(dims_of(x)).text,
                   least == most ? "" : "at least ", least);
    return builder_ok(layer->b);
}

int64_t layer_width(Layer *layer, const char *name, int axis, Dim extent) {
    const Type *type = tensor_type(module_find_weight(layer->module, name));
    return axis < type->rank ? type->dims[axis].constant : tracer_fix_dim(layer->context, extent);
}

Value *layer_parameter(Layer *layer, const char *name, Ints shape, tj_init init, tj_init standard) {
    tj_weight_options options = {sizeof options, init.kind ? init : standard};
    return tensor_value(layer->context, tj_parameter_at(NULL, layer->module, name,
                                                        tj_integers(shape.at, shape.count), &options));
}

Ints per_axis(Layer *layer, const char *option, tj_list list, int64_t all, int64_t absent, int count) {
    Ints given = list_ints(layer->context, list);
    if (given.count && given.count != count)
        build_fail(layer->b, "the option `%ss` has %d items for %d spatial axes", option, given.count, count);
    int64_t *items = builder_ok(layer->b) ? ARENA_NEW(builder_arena(layer->b), int64_t, (size_t)count) : NULL;
    for (int i = 0; items && i < count; i++) {
        items[i] = ints_or(given, i, all ? all : absent);
        if (items[i] < 0 || items[i] > MAX_ELEMENTS) layer_needs(layer, option, items[i]);
    }
    return builder_ok(layer->b) ? (Ints){items, count} : (Ints){0};
}

Ints both_sides(Layer *layer, Ints amounts) {
    int64_t *items = ARENA_NEW(builder_arena(layer->b), int64_t, 2 * (size_t)amounts.count);
    for (int i = 0; items && i < amounts.count; i++)
        items[i] = items[amounts.count + i] = amounts.at[i];
    return items ? ints_unless_all((Ints){items, 2 * amounts.count}, 0) : (Ints){0};
}
