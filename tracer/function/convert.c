/* Storing a module's weights in half precision. */
#include "tracer/function/convert.h"
#include "support/span.h"

#include "tracer/function/overload.h"
#include "tracer/module/tree.h"

#include <math.h>

typedef struct Conversion {
    Arena *scratch;
    tj_dtype dtype;
    Map kept; /* the weights that stay as they are */
} Conversion;

static void keep_module(Conversion *conversion, tj_module *module) {
    Inventory below = module_inventory(module, conversion->scratch);
    for (int i = 0; i < below.weights.count; i++)
        map_put_pointer(conversion->scratch, &conversion->kept, below.weights.at[i].weight, module);
}

/* Returns whether any module has the type. */
static bool keep_type(Conversion *conversion, const Inventory *tree, const char *type) {
    bool found = false;
    for (int i = 0; i < tree->modules.count; i++) {
        if (!tj_has_type(tree->modules.at[i].module, type)) continue;
        keep_module(conversion, tree->modules.at[i].module);
        found = true;
    }
    return found;
}

static void keep_named(Conversion *conversion, tj_module *root, const char *path) {
    tj_tensor *weight = module_find_weight(root, path);
    tj_module *module = module_find_child(root, path);
    if (weight)
        map_put_pointer(conversion->scratch, &conversion->kept, weight, weight);
    else if (module)
        keep_module(conversion, module);
    else
        env_fail(conversion->scratch->env, TJ_ERROR_ARGUMENT, "there is no module or weight \"%s\" to keep",
                 path);
}

static void keep_listed(Conversion *conversion, const Inventory *tree, tj_module *module) {
    for (int i = 0; i < tree->modules.count; i++)
        if (tree->modules.at[i].module == module) {
            keep_module(conversion, module);
            return;
        }
    env_fail(conversion->scratch->env, TJ_ERROR_ARGUMENT, "a module to keep is not part of this one");
}

static void keep_wide_operands(Conversion *conversion, const BoundGraph *bound) {
    FOR_EACH_NODE_WITHIN (node, bound->graph->body) {
        for (int i = 0; i < node->input_count; i++) {
            const Value *operand = node->inputs[i];
            if (!operand_stays_wide(node->op, i)) continue;
            while (made_by(operand, OP_RESHAPE) || made_by(operand, OP_CAST))
                operand = operand->node->inputs[0];
            if (!operand->node && operand->block == bound->graph->body && bound->weights[operand->index])
                map_put_pointer(conversion->scratch, &conversion->kept, bound->weights[operand->index], node);
        }
    }
}

static void keep_excluded(Conversion *conversion, const Inventory *tree, const tj_convert_options *options) {
    if (options->keep_count < 0 || (options->keep_count && !options->keep_list))
        env_fail(conversion->scratch->env, TJ_ERROR_ARGUMENT, "a list of %d modules is not valid",
                 options->keep_count);
    if (options->keep) keep_listed(conversion, tree, options->keep);
    for (int i = 0; options->keep_list && i < options->keep_count; i++)
        keep_listed(conversion, tree, options->keep_list[i]);
    Arena *scratch = conversion->scratch;
    for (const char *rest = options->keep_names, *name; (name = next_word(scratch, &rest, ", "));)
        keep_named(conversion, tree->modules.at[0].module, name);
    for (const char *rest = options->keep_types, *type; (type = next_word(scratch, &rest, ", "));)
        if (!keep_type(conversion, tree, type))
            env_fail(scratch->env, TJ_ERROR_ARGUMENT, "no module has the type \"%s\"", type);
}

bool find_excluded_weights(Arena *scratch, tj_module *module, const tj_convert_options *options, Map *kept) {
    Conversion conversion = {scratch, .kept = *kept};
    Inventory tree = module_inventory(module, scratch);
    if (!env_failed(scratch->env)) keep_excluded(&conversion, &tree, options);
    *kept = conversion.kept;
    return !env_failed(scratch->env);
}

static void choose_kept(Conversion *conversion, const Inventory *tree, const tj_convert_options *options) {
    keep_excluded(conversion, tree, options);
    if (conversion->dtype == TJ_FLOAT32) return;
    keep_type(conversion, tree, "Norm");
    const BoundGraph *bound = options->function ? function_bound_graph(options->function) : NULL;
    if (bound) keep_wide_operands(conversion, bound);
}

/* NULL, without an error, if an element would overflow. */
static Array *converted_in_range(Env *env, Array *array, tj_dtype dtype) {
    Array *result = array ? array_converted(env, array, dtype) : NULL;
    for (int64_t i = 0; result && i < array->count; i++)
        if (isinf(array_double(result, i)) && !isinf(array_double(array, i))) {
            array_release(result);
            return NULL;
        }
    return result;
}

static bool is_to_convert(const Conversion *conversion, const NamedWeight *item) {
    tj_dtype dtype = item->weight->type.dtype;
    return !item->alias && autocast_changes(dtype) && dtype != conversion->dtype &&
           !map_get_pointer(&conversion->kept, item->weight);
}

/* Every array is made before any weight changes. */
static void convert_weights(const Conversion *conversion, const Inventory *tree) {
    Env *env = conversion->scratch->env;
    Array **arrays = ARENA_NEW(conversion->scratch, Array *, (size_t)tree->weights.count);
    for (int i = 0; i < tree->weights.count && !env_failed(env); i++) {
        tj_tensor *weight = tree->weights.at[i].weight;
        if (is_to_convert(conversion, &tree->weights.at[i]) && tensor_is_available(weight))
            arrays[i] = converted_in_range(env, tensor_materialize(env, weight), conversion->dtype);
    }
    for (int i = 0; arrays && i < tree->weights.count; i++) {
        tj_tensor *weight = tree->weights.at[i].weight;
        if (!env_failed(env) && is_to_convert(conversion, &tree->weights.at[i]) &&
            (arrays[i] || !tensor_is_available(weight))) {
            weight->type.dtype = conversion->dtype;
            array_release(tensor_exchange(weight, array_retain(arrays[i])));
        }
        array_release(arrays[i]);
    }
}

bool tj_convert_weights_with(tj_module *module, tj_dtype dtype, const tj_convert_options *given) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return false;
    Env *env = &context->env;
    SCRATCH_ARENA(scratch, env);
    Conversion conversion = {&scratch, dtype};
    tj_convert_options options;
    if (!autocast_changes(dtype))
        env_fail(env, TJ_ERROR_ARGUMENT, "weights cannot be converted to %s", tj_dtype_name(dtype));
    if (context->recording) env_fail(env, TJ_ERROR_UNSUPPORTED, "a conversion cannot be recorded");
    Inventory tree = module_inventory(module, &scratch);
    if (!env_failed(env) && options_read(env, &options, sizeof options, given)) {
        if (options.activations)
            env_fail(env, TJ_ERROR_ARGUMENT, "`.activations` is an option of tj_quantize");
        if (tree.weights.count == 0)
            env_fail(env, TJ_ERROR_ARGUMENT, "the module has no weights yet: run or trace it first");
        choose_kept(&conversion, &tree, &options);
        convert_weights(&conversion, &tree);
    }
    return !env_failed(env) || env_locate(env, "tj_convert_weights");
}
