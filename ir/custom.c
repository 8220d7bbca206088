/* The registry of custom ops, and their attributes. */
#include "ir/custom.h"

#include "support/hash.h"

#include <stdio.h>
#include <string.h>

enum { MAX_NAME_LENGTH = 100 };

/* ---- Attributes */

tj_attribute tj_integer_attribute(const char *name, int64_t value) {
    return (tj_attribute){name, TJ_ATTRIBUTE_INTEGER, .integer = value};
}

tj_attribute tj_real_attribute(const char *name, double value) {
    return (tj_attribute){name, TJ_ATTRIBUTE_REAL, .real = value};
}

tj_attribute tj_text_attribute(const char *name, const char *value) {
    return (tj_attribute){name, TJ_ATTRIBUTE_TEXT, .text = value};
}

tj_attribute tj_integers_attribute(const char *name, const int64_t *values, int count) {
    return (tj_attribute){name, TJ_ATTRIBUTE_INTEGERS, count, .integers = values};
}

tj_attribute tj_reals_attribute(const char *name, const double *values, int count) {
    return (tj_attribute){name, TJ_ATTRIBUTE_REALS, count, .reals = values};
}

/* NULL if it is no kind. */
static const char *kind_phrase(tj_attribute_kind kind) {
    switch (kind) {
    case TJ_ATTRIBUTE_INTEGER: return "an integer";
    case TJ_ATTRIBUTE_REAL: return "a number";
    case TJ_ATTRIBUTE_TEXT: return "a text";
    case TJ_ATTRIBUTE_INTEGERS: return "a list of integers";
    case TJ_ATTRIBUTE_REALS: return "a list of numbers";
    }
    return NULL;
}

typedef struct Content {
    const void *bytes;
    size_t size;
} Content;

static Content content_of(const tj_attribute *attribute) {
    switch (attribute->kind) {
    case TJ_ATTRIBUTE_INTEGER: return (Content){&attribute->integer, sizeof attribute->integer};
    case TJ_ATTRIBUTE_REAL: return (Content){&attribute->real, sizeof attribute->real};
    case TJ_ATTRIBUTE_TEXT:
        return (Content){attribute->text, attribute->text ? strlen(attribute->text) + 1 : 1};
    case TJ_ATTRIBUTE_INTEGERS:
        return (Content){attribute->integers, (size_t)attribute->count * sizeof(int64_t)};
    case TJ_ATTRIBUTE_REALS: break;
    }
    return (Content){attribute->reals, (size_t)attribute->count * sizeof(double)};
}

static bool check_value(Env *env, const tj_attribute *attribute) {
    if (!kind_phrase(attribute->kind))
        return env_fail(env, TJ_ERROR_ARGUMENT, "attribute `%s` has no kind", attribute->name);
    if (attribute->count < 0)
        return env_fail(env, TJ_ERROR_ARGUMENT, "attribute `%s` has %d items", attribute->name,
                        attribute->count);
    Content content = content_of(attribute);
    return content.bytes || !content.size ||
           env_fail(env, TJ_ERROR_ARGUMENT, "attribute `%s` is NULL", attribute->name);
}

/* Makes the attribute point into `arena`. */
static bool keep_value(Arena *arena, tj_attribute *attribute) {
    size_t count = (size_t)attribute->count;
    switch (attribute->kind) {
    case TJ_ATTRIBUTE_TEXT: return (attribute->text = arena_string(arena, attribute->text));
    case TJ_ATTRIBUTE_INTEGERS:
        return (attribute->integers = arena_copy(arena, attribute->integers, count, sizeof(int64_t)));
    case TJ_ATTRIBUTE_REALS:
        return (attribute->reals = arena_copy(arena, attribute->reals, count, sizeof(double)));
    default: return true;
    }
}

static CustomCallee *callee_with(Arena *arena, const CustomOp *op, const tj_attribute *attributes) {
    CustomCallee *callee =
        arena_alloc(arena, 1, sizeof *callee + (size_t)op->options.attribute_count * sizeof *attributes);
    if (!callee) return NULL;
    callee->op = op;
    for (int i = 0; i < op->options.attribute_count; i++)
        callee->attributes[i] = attributes[i];
    return callee;
}

CustomCallee *callee_new(Arena *arena, const CustomOp *op) {
    return op ? callee_with(arena, op, op->options.attributes) : NULL;
}

CustomCallee *callee_copy(Arena *arena, const CustomCallee *callee) {
    CustomCallee *copy = callee_with(arena, callee->op, callee->attributes);
    for (int i = 0; copy && i < callee->op->options.attribute_count; i++)
        if (!keep_value(arena, &copy->attributes[i])) return NULL;
    return copy;
}

tj_attribute *callee_attribute(Env *env, CustomCallee *callee, const char *name) {
    for (int i = 0; name && i < callee->op->options.attribute_count; i++)
        if (strcmp(callee->attributes[i].name, name) == 0) return &callee->attributes[i];
    return env_fail_null(env, TJ_ERROR_ARGUMENT, "%s: has no attribute `%.100s`", callee->op->name,
                         name ? name : "");
}

bool callee_set(Env *env, CustomCallee *callee, tj_attribute value) {
    tj_attribute *attribute = callee_attribute(env, callee, value.name);
    if (!attribute || !check_value(env, &value)) return false;
    if (attribute->kind == TJ_ATTRIBUTE_REAL && value.kind == TJ_ATTRIBUTE_INTEGER)
        value = tj_real_attribute(value.name, (double)value.integer);
    if (value.kind != attribute->kind)
        return env_fail(env, TJ_ERROR_ARGUMENT, "%s: attribute `%s` must be %s, not %s", callee->op->name,
                        attribute->name, kind_phrase(attribute->kind), kind_phrase(value.kind));
    value.name = attribute->name;
    *attribute = value;
    return true;
}

bool callees_equal(const CustomCallee *a, const CustomCallee *b) {
    if (a->op != b->op) return false;
    for (int i = 0; i < a->op->options.attribute_count; i++) {
        Content x = content_of(&a->attributes[i]), y = content_of(&b->attributes[i]);
        if (x.size != y.size || (x.size && memcmp(x.bytes, y.bytes, x.size) != 0)) return false;
    }
    return true;
}

uint64_t callee_hash(const CustomCallee *callee) {
    uint64_t hash = hash_bytes(callee->op->name, strlen(callee->op->name));
    for (int i = 0; i < callee->op->options.attribute_count; i++) {
        Content content = content_of(&callee->attributes[i]);
        if (content.size) hash = hash_combine(hash, hash_bytes(content.bytes, content.size));
    }
    return hash;
}

/* ---- Callbacks */

bool tj_op_fail(tj_error *error, const char *format, ...) {
    if (!error || !format || error->status != TJ_OK) return false;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->status = TJ_ERROR_ARGUMENT;
    return false;
}

bool callback_succeeded(Env *env, bool done, const char *callback) {
    if (!done) env_fail(env, TJ_ERROR_ARGUMENT, "its %s failed", callback);
    return !env_failed(env);
}

/* ---- The registry */

/* The end of the word that starts here, or NULL if none does. */
static const char *after_word(const char *text) {
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789");
    return length && (*text < '0' || *text > '9') ? text + length : NULL;
}

/* The number of words between dots; zero for any other text. */
static int count_words(const char *name) {
    if (!name || strlen(name) > MAX_NAME_LENGTH) return 0;
    for (int words = 1; (name = after_word(name)); words++, name++)
        if (*name != '.') return *name ? 0 : words;
    return 0;
}

static bool check_name(Env *env, const CustomOps *ops, const char *name) {
    if (count_words(name) < 2)
        return env_fail(env, TJ_ERROR_ARGUMENT,
                        "the name must be words between dots, such as \"my.op\", of at most %d characters",
                        MAX_NAME_LENGTH);
    if (strncmp(name, "ai.onnx.", strlen("ai.onnx.")) == 0)
        return env_fail(env, TJ_ERROR_ARGUMENT, "the domain ai.onnx is ONNX's own");
    return !custom_ops_find(ops, name) || env_fail(env, TJ_ERROR_ARGUMENT, "the name is taken");
}

static bool check_count(Env *env, const char *what, int64_t count, int most) {
    return (count >= 0 && count <= most) ||
           env_fail(env, count < 0 ? TJ_ERROR_ARGUMENT : TJ_ERROR_LIMIT,
                    "it cannot have %lld %s; the most is %d", (long long)count, what, most);
}

static bool check_options(Env *env, const tj_op_options *options) {
    if (!options->shape || !options->kernel)
        return env_fail(env, TJ_ERROR_ARGUMENT, "it needs a %s", options->shape ? "kernel" : "shape rule");
    if (options->onnx_version < 0) return env_fail(env, TJ_ERROR_ARGUMENT, "its ONNX version is negative");
    if (options->attribute_count && !options->attributes)
        return env_fail(env, TJ_ERROR_ARGUMENT, "its attributes are NULL");
    return check_count(env, "inputs", options->inputs, TJ_MAX_OP_INPUTS) &&
           check_count(env, "optional inputs", options->optional_inputs,
                       TJ_MAX_OP_INPUTS - options->inputs) &&
           check_count(env, "outputs", options->outputs, TJ_MAX_OP_OUTPUTS) &&
           check_count(env, "attributes", options->attribute_count, TJ_MAX_OP_ATTRIBUTES);
}

static bool keep_declarations(Arena *arena, tj_op_options *options) {
    tj_attribute *kept =
        arena_copy(arena, options->attributes, (size_t)options->attribute_count, sizeof *kept);
    for (int i = 0; kept && i < options->attribute_count; i++) {
        if (count_words(kept[i].name) != 1)
            return env_fail(arena->env, TJ_ERROR_ARGUMENT, "the name of attribute %d must be one word", i);
        for (int earlier = 0; earlier < i; earlier++)
            if (strcmp(kept[earlier].name, kept[i].name) == 0)
                return env_fail(arena->env, TJ_ERROR_ARGUMENT, "attribute `%s` is declared twice",
                                kept[i].name);
        if (!check_value(arena->env, &kept[i]) || !keep_value(arena, &kept[i]) ||
            !(kept[i].name = arena_string(arena, kept[i].name)))
            return false;
    }
    return (options->attributes = kept);
}

bool custom_ops_add(Arena *arena, CustomOps *ops, CustomOp draft) {
    tj_op_options *options = &draft.options;
    if (!options->inputs) options->inputs = 1;
    if (!options->outputs) options->outputs = 1;
    if (!options->onnx_version) options->onnx_version = 1;
    if (!check_name(arena->env, ops, draft.name) || !check_options(arena->env, options) ||
        !keep_declarations(arena, options) || !(draft.name = arena_string(arena, draft.name)))
        return false;
    CustomOp *op = ARENA_KEEP(arena, draft);
    return op && map_put_string(arena, &ops->by_name, op->name, op);
}

const CustomOp *custom_ops_find(const CustomOps *ops, const char *name) {
    return ops && name ? map_get_string(&ops->by_name, name) : NULL;
}

const CustomOp *custom_ops_require(Env *env, const CustomOps *ops, const char *name) {
    const CustomOp *op = custom_ops_find(ops, name);
    if (!op)
        env_fail(env, TJ_ERROR_UNSUPPORTED,
                 "the custom op \"%s\" is not registered: call tj_register_op first",
                 count_words(name) ? name : "?");
    return op;
}
