/* Reading a node's attributes, each checked against the type that the operator expects. */
#include "serialize/onnx/import/importer.h"

enum { MAX_COUNT = 1 << 30 };

static const Onnx__AttributeProto *among(Onnx__AttributeProto *const *attributes, size_t count,
                                         const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(onnx_string(attributes[i]->name), name) == 0) return attributes[i];
    return NULL;
}

/* The recursion is as deep as the function calls are. */
const Onnx__AttributeProto *find_attribute(Site *s, const char *name) {
    const Onnx__AttributeProto *own = among(s->node->attribute, s->node->n_attribute, name);
    if (!own || !*onnx_string(own->ref_attr_name)) return own;
    const Onnx__FunctionProto *function = s->scope->function;
    if (!site_require(s, function, "attribute \"%s\" is a reference, outside any function", name))
        return NULL;
    const Onnx__AttributeProto *given = find_attribute(s->scope->call, own->ref_attr_name);
    return given ? given : among(function->attribute_proto, function->n_attribute_proto, own->ref_attr_name);
}

/* The oldest files leave the type out. */
static OnnxAttributeType type_held(const Onnx__AttributeProto *attribute) {
    if (attribute->type) return (OnnxAttributeType)attribute->type;
    if (attribute->has_f) return ONNX_ATTRIBUTE_FLOAT;
    if (attribute->has_i) return ONNX_ATTRIBUTE_INT;
    if (attribute->has_s) return ONNX_ATTRIBUTE_STRING;
    if (attribute->t) return ONNX_ATTRIBUTE_TENSOR;
    if (attribute->g) return ONNX_ATTRIBUTE_GRAPH;
    if (attribute->n_floats) return ONNX_ATTRIBUTE_FLOATS;
    return attribute->n_strings ? ONNX_ATTRIBUTE_STRINGS : ONNX_ATTRIBUTE_INTS;
}

static const Onnx__AttributeProto *typed(Site *s, const char *name, OnnxAttributeType type,
                                         const char *noun) {
    const Onnx__AttributeProto *attribute = find_attribute(s, name);
    bool fits =
        attribute && site_require(s, type_held(attribute) == type, "attribute \"%s\" must be %s", name, noun);
    return fits ? attribute : NULL;
}

bool require_attribute(Site *s, const char *name) {
    return site_require(s, find_attribute(s, name), "attribute \"%s\" is missing", name);
}

int64_t attribute_int(Site *s, const char *name, int64_t absent) {
    const Onnx__AttributeProto *attribute = typed(s, name, ONNX_ATTRIBUTE_INT, "an integer");
    return attribute ? attribute->i : absent;
}

int64_t attribute_count(Site *s, const char *name) {
    int64_t count = attribute_int(s, name, 1);
    bool valid =
        require_attribute(s, name) &&
        site_require(s, count >= 1 && count <= MAX_COUNT,
                     "attribute \"%s\" is %" PRId64 ", and must lie between 1 and 2^30", name, count);
    return valid ? count : 1;
}

double attribute_real(Site *s, const char *name, double absent) {
    const Onnx__AttributeProto *attribute = find_attribute(s, name);
    if (attribute && type_held(attribute) == ONNX_ATTRIBUTE_INT) return (double)attribute->i;
    attribute = typed(s, name, ONNX_ATTRIBUTE_FLOAT, "a number");
    return attribute ? attribute->f : absent;
}

const char *attribute_string(Site *s, const char *name, const char *absent) {
    const Onnx__AttributeProto *attribute = typed(s, name, ONNX_ATTRIBUTE_STRING, "a string");
    if (!attribute) return absent;
    const char *text =
        attribute->s.len ? arena_substring(s->arena, (char *)attribute->s.data, attribute->s.len) : "";
    return text ? text : absent;
}

int attribute_choice(Site *s, const char *name, const char *const *choices) {
    const char *given = attribute_string(s, name, choices[0]);
    Label listed = {""};
    for (int i = 0; choices[i]; i++) {
        if (strcmp(given, choices[i]) == 0) return i;
        label_append(&listed, "%s%s", i ? ", " : "", choices[i]);
    }
    site_require(s, false, "attribute \"%s\" is \"%.60s\", and must be one of: %s", name, given, listed.text);
    return 0;
}

/* Before opset 6, Cast spells its element type out. */
static int64_t element_type_in(Site *s, const char *name) {
    const Onnx__AttributeProto *attribute = find_attribute(s, name);
    if (!attribute || type_held(attribute) != ONNX_ATTRIBUTE_STRING) return attribute_int(s, name, 0);
    return attribute_choice(s, name,
                            CHOICES("UNDEFINED", "FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32",
                                    "INT64", "STRING", "BOOL", "FLOAT16", "DOUBLE", "UINT32", "UINT64"));
}

tj_dtype attribute_dtype(Site *s, const char *name, tj_dtype absent) {
    int64_t element_type = element_type_in(s, name);
    tj_dtype dtype = absent;
    if (element_type && site_ok(s) && !onnx_dtype(s->importer->env, element_type, &dtype))
        env_locate(s->importer->env, "attribute \"%s\"", name);
    return site_require(s, dtype != TJ_DTYPE_DEFAULT, "attribute \"%s\" is missing", name) ? dtype
                                                                                           : TJ_FLOAT32;
}

int attribute_axis(Site *s, const char *name, int64_t absent, int rank) {
    return normalized_axis(s->b, attribute_int(s, name, absent), rank);
}

Ints attribute_ints(Site *s, const char *name) {
    const Onnx__AttributeProto *attribute = typed(s, name, ONNX_ATTRIBUTE_INTS, "a list of integers");
    return attribute ? (Ints){attribute->ints, (int)attribute->n_ints} : (Ints){0};
}

static Array *array_of_list(Env *env, tj_dtype dtype, size_t count, const void *items) {
    int64_t length = (int64_t)count;
    return count ? array_from(env, dtype, 1, &length, items) : array_new(env, dtype, 1, &length);
}

static Array *decode_array(Site *s, const Onnx__AttributeProto *attribute) {
    Env *env = s->importer->env;
    OnnxAttributeType type = type_held(attribute);
    if (type == ONNX_ATTRIBUTE_TENSOR && attribute->t)
        return array_of_tensor(&s->importer->tensors, attribute->t);
    if (type == ONNX_ATTRIBUTE_SPARSE_TENSOR && attribute->sparse_tensor)
        return array_of_sparse_tensor(&s->importer->tensors, attribute->sparse_tensor);
    if (type == ONNX_ATTRIBUTE_FLOAT) return array_from(env, TJ_FLOAT32, 0, NULL, &attribute->f);
    if (type == ONNX_ATTRIBUTE_INT) return array_from(env, TJ_INT64, 0, NULL, &attribute->i);
    if (type == ONNX_ATTRIBUTE_FLOATS)
        return array_of_list(env, TJ_FLOAT32, attribute->n_floats, attribute->floats);
    if (type == ONNX_ATTRIBUTE_INTS) return array_of_list(env, TJ_INT64, attribute->n_ints, attribute->ints);
    if (type == ONNX_ATTRIBUTE_STRING || type == ONNX_ATTRIBUTE_STRINGS)
        site_refuse(s, "strings are not supported");
    site_require(s, false, "it holds no numbers");
    return NULL;
}

Array *attribute_array(Site *s, const char *name) {
    const Onnx__AttributeProto *attribute = find_attribute(s, name);
    if (!attribute || !site_ok(s)) return NULL;
    /* A function or an unrolled loop may be translated many times. */
    Array *array = map_get_pointer(&s->importer->attribute_arrays, attribute);
    if (array) return array;
    array = arena_adopt(s->arena, decode_array(s, attribute));
    if (!array) env_locate(s->importer->env, "attribute \"%s\"", name);
    return array && map_put_pointer(s->arena, &s->importer->attribute_arrays, attribute, array) ? array
                                                                                                : NULL;
}

const Onnx__GraphProto *attribute_graph(Site *s, const char *name) {
    const Onnx__AttributeProto *attribute = typed(s, name, ONNX_ATTRIBUTE_GRAPH, "a graph");
    return site_require(s, attribute && attribute->g, "attribute \"%s\" is missing", name) ? attribute->g
                                                                                           : NULL;
}
