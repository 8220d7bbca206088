/* Nodes of other domains, as the custom ops that the embedding program has registered under their names. */
#include "ir/custom.h"
#include "serialize/onnx/import/importer.h"

static void read_reals(Site *s, tj_attribute *attribute) {
    const Array *array = attribute_array(s, attribute->name);
    if (!array || !site_require(s, array->rank == 1 && dtype_is(array->dtype, DTYPE_COMPUTABLE),
                                "attribute \"%s\" must be a list of numbers", attribute->name))
        return;
    double *reals = ARENA_NEW(s->arena, double, (size_t)array->count);
    for (int64_t i = 0; reals && i < array->count; i++)
        reals[i] = array_double(array, i);
    *attribute = tj_reals_attribute(attribute->name, reals, (int)array->count);
}

static void read_attribute(Site *s, tj_attribute *attribute) {
    const char *name = attribute->name;
    Ints ints;
    if (!find_attribute(s, name)) return;
    switch (attribute->kind) {
    case TJ_ATTRIBUTE_INTEGER: attribute->integer = attribute_int(s, name, 0); break;
    case TJ_ATTRIBUTE_REAL: attribute->real = attribute_real(s, name, 0); break;
    case TJ_ATTRIBUTE_TEXT: attribute->text = attribute_string(s, name, ""); break;
    case TJ_ATTRIBUTE_REALS: read_reals(s, attribute); break;
    case TJ_ATTRIBUTE_INTEGERS:
        ints = attribute_ints(s, name);
        *attribute = tj_integers_attribute(name, ints.at, ints.count);
        break;
    }
}

void translate_custom(Site *s, const CustomOp *op) {
    CustomCallee *callee = callee_new(s->arena, op);
    for (size_t i = 0; site_ok(s) && i < s->node->n_attribute; i++) {
        tj_attribute *attribute =
            callee_attribute(s->importer->env, callee, onnx_string(s->node->attribute[i]->name));
        if (attribute) read_attribute(s, attribute);
    }
    while (s->input_count && !has_operand(s, s->input_count - 1))
        s->input_count--;
    int count;
    Value **inputs = operands_from(s, 0, &count);
    const Node *node = build_node(s->b, OP_CUSTOM, (Values){inputs, count}, &(Attrs){.callee = callee});
    for (int i = 0; node && i < node->result_count; i++)
        set_output(s, i, node->results[i]);
}
