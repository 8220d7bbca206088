/* Finds what an op's name, or a dotted path, means, and calls it. */
#include "script/aten/formulas.h"
#include "script/aten/natives.h"
#include "script/aten/results.h"
#include "script/instance.h"
#include "serialize/torch/torch_types.h"
#include "support/span.h"
#include "tracer/core/views.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tracejit/ops.h>

enum { MOST_OPS_LISTED = 60 };

/* ---- Functions in C */

/* `receiver` may be NULL for any. */
static const Native *find_native(const Native *table, const char *name, const Item *receiver) {
    for (; table->name; table++)
        if (table->name[0] == name[0] && !strcmp(table->name, name) &&
            (!table->receivers || !receiver || table->receivers >> receiver->kind & 1))
            return table;
    return NULL;
}

static Item call_native(Evaluation *eval, const Native *native, Arguments arguments) {
    int count = arguments.positional.count;
    if (count < native->least || (native->most != ANY_NUMBER && count > native->most))
        return eval_fail(eval, "%s does not take %d arguments", native->name, count);
    if (arguments.keywords.count && !native->takes_keywords)
        return eval_fail(eval, "%s takes no keyword arguments", native->name);
    Item padded[MOST_NATIVE_ARGUMENTS] = {{0}};
    for (int i = 0; i < count && i < MOST_NATIVE_ARGUMENTS; i++)
        padded[i] = arguments.positional.at[i];
    Item result = native->call(eval, padded, arguments);
    return eval_ok(eval) && result.kind ? result
                                        : eval_fail(eval, "%s does not take these arguments", native->name);
}

/* ---- Ops */

/* "add" for "add_" and "__iadd__", else NULL. */
static const char *without_in_place_mark(const char *name, Label *label) {
    static const char *const operators[][2] = {{"__iand__", "__and__"},
                                               {"__ior__", "__or__"},
                                               {"__ixor__", "__xor__"},
                                               {"__ilshift__", "__lshift__"},
                                               {"__irshift__", "__rshift__"}};
    for (int i = 0; i < COUNT_OF(operators); i++)
        if (!strcmp(name, operators[i][0])) return operators[i][1];
    size_t length = strlen(name);
    if (length < 2 || name[length - 1] != '_' || name[length - 2] == '_') return NULL;
    label_append(label, "%.*s", (int)length - 1, name);
    return label->text;
}

bool op_exists(Evaluation *eval, const char *name) {
    Label label = {0};
    const char *plain = without_in_place_mark(name, &label);
    return library_op(eval->script, name) || (plain && library_op(eval->script, plain)) ||
           find_native(container_ops, name, NULL) || is_number_op(name, 1) || is_number_op(name, 2);
}

static bool is_library_running(const Evaluation *eval) {
    return eval->frame.unit && eval->frame.unit->source->built_in;
}

/* Those that treat None as a value, and those that only store their argument. */
static bool takes_optionals(const char *name) {
    static const char *const names[] = {"__is__", "__isnot__", "append", "insert", "_set_item", "format"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (!strcmp(name, names[i])) return true;
    return false;
}

static void unwrap_optionals(Evaluation *eval, Items items) {
    for (int i = 0; i < items.count; i++)
        items.at[i] = as_present(eval, items.at[i]);
}

static bool is_inside_op(const Evaluation *eval) {
    return eval->frame.unit && library_is_ops(eval->frame.unit);
}

static bool is_archive_running(const Evaluation *eval) {
    return !eval->script->text && !is_library_running(eval);
}

/* Whatever gives the op's values. At most one member is set. */
typedef struct Implementation {
    const Native *native;
    const Formula *formula;
    const Overloads *overloads;
} Implementation;

static bool find_implementation(Evaluation *eval, const char *name, Implementation *found) {
    *found = (Implementation){0};
    if (*name == '_' && is_library_running(eval)) {
        found->native = find_native(intrinsics, name, NULL);
        if (!found->native) found->native = find_native(memory_intrinsics, name, NULL);
        if (!found->native) found->native = find_native(autograd_intrinsics, name, NULL);
        if (!found->native) found->formula = find_formula(name);
        if (found->native || found->formula) return true;
    }
    found->overloads = library_op(eval->script, name);
    return found->overloads;
}

static Item run_implementation(Evaluation *eval, Implementation found, Arguments arguments) {
    if (found.native) return call_native(eval, found.native, arguments);
    if (found.formula) return call_formula(eval, found.formula, arguments);
    return call_overloaded(eval, found.overloads->at, found.overloads->count, arguments);
}

/* A trace writes the 0.5 of x * 0.5 as a constant float64 tensor. PyTorch takes that for a number again in
 * the four arithmetic ops, where as a tensor it would make the result float64. */
static void restore_traced_number(Evaluation *eval, const char *name, Arguments arguments) {
    static const char *const ops[] = {"add", "sub", "mul", "div"};
    Item *operands = arguments.positional.at;
    bool is_arithmetic = false;
    for (int i = 0; i < COUNT_OF(ops); i++)
        is_arithmetic |= !strcmp(name, ops[i]);
    if (is_arithmetic && eval->script->archive && arguments.positional.count >= 2 &&
        operands[0].kind == ITEM_TENSOR && operands[1].kind == ITEM_TENSOR &&
        is_archive_constant(eval, operands[1].tensor) && tj_rank(operands[1].tensor) == 0)
        operands[1] = call_op(eval, "item", POSITIONAL(operands[1]));
}

static Item run_outermost(Evaluation *eval, const char *name, Implementation found, Arguments arguments) {
    /* An archive writes sizes as a list, so there a lone int is a dtype. */
    if (is_archive_running(eval) && arguments.positional.count == 2 && !strcmp(name, "view"))
        arguments.positional.at[1].is_dtype = true;
    restore_traced_number(eval, name, arguments);
    const char *outer = context_name_op(eval->context, name);
    OpCall call = op_call_begin(eval, name, arguments);
    Item result = op_call_end(eval, &call, run_implementation(eval, found, call.arguments));
    context_name_op(eval->context, outer);
    return result;
}

Item call_op(Evaluation *eval, const char *name, Arguments arguments) {
    Items given = arguments.positional;
    if (!takes_optionals(name)) unwrap_optionals(eval, given);
    unwrap_optionals(eval, arguments.values);
    if (!eval_ok(eval)) return NO_ITEM;
    /* The library's modules, such as nn.ReLU, record under their own names too. */
    if (!is_inside_op(eval)) eval_set_origin(eval);

    Item first = given.count ? given.at[0] : NO_ITEM, second = given.count > 1 ? given.at[1] : NO_ITEM;
    if (is_number(first) && (given.count == 1 || is_number(second)) && !arguments.keywords.count &&
        is_number_op(name, given.count))
        return number_op(eval, name, first, second);
    const Native *native =
        first.kind == ITEM_TENSOR && *name != '_' ? NULL : find_native(container_ops, name, &first);
    if (native) return call_native(eval, native, arguments);
    Implementation found;
    if (find_implementation(eval, name, &found))
        return is_inside_op(eval) ? run_implementation(eval, found, arguments)
                                  : run_outermost(eval, name, found, arguments);
    Label label = {0};
    const char *plain = without_in_place_mark(name, &label);
    if (plain && op_exists(eval, plain)) return call_op_in_place(eval, plain, arguments);
    if (op_exists(eval, name)) return eval_fail(eval, "%s does not apply to %s", name, item_type_name(first));
    return refuse_op(eval, arena_format(&eval->arena, "torch.%s", name));
}

/* x.where(condition, y) is where(condition, x, y). Every other op takes its receiver first. */
Item call_op_as_method(Evaluation *eval, const char *name, Arguments arguments) {
    if (!strcmp(name, "where") && arguments.positional.count > 1) {
        Item receiver = arguments.positional.at[0];
        arguments.positional.at[0] = arguments.positional.at[1];
        arguments.positional.at[1] = receiver;
    }
    return call_op(eval, name, arguments);
}

static void check_in_place_call(Evaluation *eval, const char *name, tj_tensor *target, Arguments arguments) {
    ResultRule rule = result_rule(eval->script, name);
    if (rule == RULE_VIEW || rule == RULE_STRICT_VIEW || rule == RULE_RESHAPE || rule == RULE_RAVEL)
        eval_refuse(eval, "%s has no form that works in place", name);
    /* These read the number to fill with before they write. */
    bool fills = !strcmp(name, "masked_fill") || !strcmp(name, "index_fill");
    Tensors operands = tensor_arguments(eval, arguments);
    for (int i = 1; i < operands.count; i++)
        if (!fills || tj_rank(operands.at[i]) > 0) check_operand_overlap(eval, target, operands.at[i]);
}

Item call_op_in_place(Evaluation *eval, const char *name, Arguments arguments) {
    Item target = arguments.positional.count ? as_present(eval, arguments.positional.at[0]) : NO_ITEM;
    if (target.kind == ITEM_LIST && !strcmp(name, "add"))
        return call_op(eval, "extend", arguments).kind ? target : NO_ITEM;
    Item result = call_op(eval, name, arguments);
    if (target.kind == ITEM_TENSOR && !is_inside_op(eval))
        check_in_place_call(eval, name, target.tensor, arguments);
    if (target.kind == ITEM_TENSOR) return call_op(eval, "_overwrite", POSITIONAL(target, result));
    Contents *contents = target.kind == ITEM_LIST && result.kind == ITEM_LIST
                             ? collection_edit(eval, target.collection)
                             : NULL;
    if (!contents) return result;
    *contents = result.collection->contents;
    return target;
}

const char *op_of_property(Item owner, const char *name) {
    static const struct {
        ItemKind kind;
        const char *name, *op;
    } properties[] = {{ITEM_TENSOR, "shape", "size"},
                      {ITEM_TENSOR, "ndim", "dim"},
                      {ITEM_TENSOR, "dtype", "dtype"},
                      {ITEM_TENSOR, "device", "device"},
                      {ITEM_TENSOR, "layout", "layout"},
                      {ITEM_TENSOR, "is_cpu", "is_cpu"},
                      {ITEM_TENSOR, "is_sparse", "is_sparse"},
                      {ITEM_TENSOR, "is_quantized", "is_quantized"},
                      {ITEM_TENSOR, "is_mkldnn", "is_mkldnn"},
                      {ITEM_TENSOR, "data", "detach"},
                      {ITEM_TENSOR, "T", "numpy_T"},
                      {ITEM_TENSOR, "mT", "mT"},
                      {ITEM_TENSOR, "H", "H"},
                      {ITEM_TENSOR, "mH", "mH"},
                      {ITEM_TENSOR, "real", "real"},
                      {ITEM_TENSOR, "imag", "imag"},
                      {ITEM_TENSOR, "is_cuda", "is_cuda"},
                      {ITEM_TENSOR, "is_nested", "is_nested"},
                      {ITEM_TENSOR, "requires_grad", "requires_grad"},
                      {ITEM_STRING, "type", "type"}};
    for (int i = 0; i < COUNT_OF(properties); i++)
        if (owner.kind == properties[i].kind && !strcmp(name, properties[i].name)) return properties[i].op;
    return NULL;
}

/* ---- Paths */

/* The op that a path names, else NULL. */
static const char *op_of_path(const char *path, Label *label) {
    static const char *const packages[] = {"torch.nn.functional.",
                                           "torch.ops.aten.",
                                           "torch._C._nn.",
                                           "torch.jit.",
                                           "torch.special.",
                                           "torch.Tensor.",
                                           "ops.aten.",
                                           "ops.prim.",
                                           "torch.ops.torchvision.",
                                           "ops.torchvision.",
                                           "builtins.",
                                           "math.",
                                           "torch."};
    /* The table has the ops of these packages under a prefix. */
    static const char *const prefixed[][2] = {
        {"torch.fft.", "fft_"},           {"torch.linalg.", "linalg_"},
        {"torch.autograd.", "autograd_"}, {"torch.ops.quantized_decomposed.", "_decomposed_"},
        {"torch.ops.torch_nn.", "_nn"},   {"torch.ops.transformers.", "_transformers_"}};
    /* It rounds the quotient to the nearest, so it is not the op of that name. */
    if (!strcmp(path, "math.remainder")) return NULL;
    if (after_prefix(path, "ops.quantized.")) {
        const char *name = after_prefix(path, "ops.quantized.");
        label_append(label, "%s%s", after_prefix(name, "quantized_") ? "" : "quantized_", name);
        return label->text;
    }
    for (int i = 0; i < COUNT_OF(prefixed); i++) {
        if (!after_prefix(path, prefixed[i][0])) continue;
        label_append(label, "%s%s", prefixed[i][1], after_prefix(path, prefixed[i][0]));
        return label->text;
    }
    for (int i = 0; i < COUNT_OF(packages); i++)
        if (after_prefix(path, packages[i])) return after_prefix(path, packages[i]);
    return NULL;
}

/* "torch.ops.aten.add" for "torch.ops.aten.add.Tensor". The table tells an op's overloads by their arguments.
 */
static const char *without_overload(Evaluation *eval, const char *path) {
    const char *space = after_prefix(path, "torch.ops."), *name = space ? strchr(space, '.') : NULL;
    const char *overload = name ? strchr(name + 1, '.') : NULL;
    const char *op = overload ? arena_substring(&eval->arena, path, (size_t)(overload - path)) : NULL;
    return op ? op : path;
}

bool path_names_op(Evaluation *eval, const char *path) {
    path = without_overload(eval, path);
    Label label = {0};
    const char *name = op_of_path(path, &label);
    return custom_op_at(eval, path) || (name && op_exists(eval, name));
}

Item call_path(Evaluation *eval, const char *path, Arguments arguments) {
    path = without_overload(eval, path);
    const struct CustomOp *custom = custom_op_at(eval, path);
    uint64_t first_serial = context_next_serial(eval->context);
    if (custom) return foreign_call_end(eval, first_serial, call_custom_op(eval, custom, arguments));
    Label label = {0};
    const char *name = op_of_path(path, &label);
    const Native *native =
        name && after_prefix(path, "builtins.") ? find_native(builtin_functions, name, NULL) : NULL;
    if (native) {
        eval_set_origin(eval);
        return call_native(eval, native, arguments);
    }
    if (after_prefix(path, "torch.Tensor.") && op_exists(eval, name))
        return call_op_as_method(eval, name, arguments);
    if (name && (op_exists(eval, name) || (is_library_running(eval) && *name == '_')))
        return call_op(eval, name, arguments);
    return refuse_op(eval, path);
}

Item resolve_predefined(Evaluation *eval, const Unit *unit, const char *name) {
    static const char *const packages[][2] = {
        {"torch", "torch"},        {"math", "math"},           {"F", "torch.nn.functional"},
        {"nn", "torch.nn"},        {"Tensor", "torch.Tensor"}, {"List", "typing.List"},
        {"Tuple", "typing.Tuple"}, {"Dict", "typing.Dict"},    {"Optional", "typing.Optional"},
        {"Union", "typing.Union"}};
    static const char *const ops[] = {"abs",           "all",    "any",      "divmod",     "len",
                                      "max",           "min",    "pow",      "round",      "sorted",
                                      "sum",           "list",   "annotate", "isinstance", "unchecked_cast",
                                      "uninitialized", "complex"};
    for (int i = 0; i < COUNT_OF(packages); i++)
        if (!strcmp(name, packages[i][0])) return text_item(ITEM_PATH, packages[i][1]);
    bool known = find_native(builtin_functions, name, NULL) || (unit->source->built_in && *name == '_');
    for (int i = 0; !known && i < COUNT_OF(ops); i++)
        known = name[0] == ops[i][0] && !strcmp(name, ops[i]);
    if (known) return text_item(ITEM_PATH, arena_format(&eval->arena, "builtins.%s", name));
    if (unit == eval->script->text) return NO_ITEM;
    if (!strcmp(name, "inf") || !strcmp(name, "nan")) return float_item(*name == 'i' ? INFINITY : NAN);
    bool of_archives = !strcmp(name, "__torch__") || !strcmp(name, "ops") || !strcmp(name, "CONSTANTS");
    return of_archives ? text_item(ITEM_PATH, name) : NO_ITEM;
}

Item resolve_constant(Evaluation *eval, const char *path) {
    static const struct {
        const char *name;
        double value;
    } reals[] = {{"pi", M_PI}, {"e", M_E}, {"tau", 2 * M_PI}, {"inf", INFINITY}, {"nan", NAN}};
    static const char *const formats[] = {[FORMAT_CONTIGUOUS] = "contiguous_format",
                                          [FORMAT_PRESERVE] = "preserve_format",
                                          [FORMAT_CHANNELS_LAST] = "channels_last",
                                          [FORMAT_CHANNELS_LAST_3D] = "channels_last_3d"};
    if (after_prefix(path, "CONSTANTS.c"))
        return archive_constant(eval, strtol(after_prefix(path, "CONSTANTS.c"), NULL, 10));
    const char *in_torch = after_prefix(path, "torch."),
               *name = in_torch ? in_torch : after_prefix(path, "math.");
    for (int i = 0; name && i < COUNT_OF(reals); i++)
        if (!strcmp(name, reals[i].name)) return float_item(reals[i].value);
    for (int i = 0; in_torch && i < COUNT_OF(formats); i++)
        if (!strcmp(name, formats[i])) return int_item(i);
    if (in_torch && !strcmp(name, "strided")) return int_item(0);
    tj_dtype dtype = in_torch ? torch_dtype_named(name) : TJ_DTYPE_DEFAULT;
    return dtype ? dtype_item(eval, dtype) : text_item(ITEM_PATH, path);
}

/* ---- Listing what is unsupported */

typedef struct Survey {
    Evaluation *eval;
    Map seen;
    Text names;
    int count;
} Survey;

/* The dotted path of a callee that starts at a package, else NULL. */
static const char *written_path(Evaluation *eval, const Unit *unit, const Expr *expr) {
    if (expr->kind == EXPR_ATTRIBUTE) {
        const char *package = written_path(eval, unit, expr->left);
        return package ? arena_format(&eval->arena, "%s.%s", package, expr->text) : NULL;
    }
    const Definition *definition = expr->kind == EXPR_NAME ? unit_definition(unit, expr->text) : NULL;
    if (definition) return definition->import;
    Item package = expr->kind == EXPR_NAME ? resolve_predefined(eval, unit, expr->text) : NO_ITEM;
    return package.kind == ITEM_PATH ? package.text : NULL;
}

static bool is_supported(Evaluation *eval, const char *path) {
    return after_prefix(path, "__torch__") || after_prefix(path, "builtins.") ||
           after_prefix(path, "torch.jit.") || path_names_op(eval, path) ||
           resolve_path(eval, path).kind != ITEM_PATH;
}

static void survey_unit(void *user, const Unit *unit) {
    Survey *survey = user;
    for (int i = 0; i < unit->calls.count && eval_ok(survey->eval); i++) {
        const char *path = written_path(survey->eval, unit, unit->calls.at[i]->left);
        if (!path || map_get_string(&survey->seen, path) ||
            !map_put_string(&survey->eval->arena, &survey->seen, path, survey) ||
            is_supported(survey->eval, path))
            continue;
        if (survey->count++ < MOST_OPS_LISTED)
            text_format(&survey->names, "%s%.60s", survey->count > 1 ? ", " : "", path);
    }
}

Item refuse_op(Evaluation *eval, const char *path) {
    if (!eval_ok(eval)) return NO_ITEM;
    if (after_prefix(path, "__torch__")) return eval_fail(eval, "the archive has no code for %s", path);
    Survey survey = {eval, .names = {.env = eval_env(eval)}};
    map_put_string(&eval->arena, &survey.seen, path, &survey);
    script_each_unit(eval->script, survey_unit, &survey);
    if (survey.count > MOST_OPS_LISTED)
        text_format(&survey.names, " and %d more", survey.count - MOST_OPS_LISTED);
    eval_refuse(eval, "%.200s is not supported%s%s", path,
                survey.count ? "; nor are these, which the code may also reach: " : "",
                text_string(&survey.names));
    text_free(&survey.names);
    return NO_ITEM;
}
