/* A node's errors, inputs and outputs. */
#include "serialize/onnx/import/importer.h"

#include "serialize/reading/reading.h"

bool site_ok(const Site *s) {
    const Importer *importer = s->importer;
    uint64_t taken = importer->arena.total + importer->graph->arena.total + importer->computed_bytes;
    return builder_ok(s->b) && (taken <= importer->budget || refuse_expansion(importer->env, "the graph"));
}

bool site_require(Site *s, bool condition, const char *format, ...) {
    if (condition) return site_ok(s);
    va_list arguments;
    va_start(arguments, format);
    env_vfail(s->importer->env, TJ_ERROR_FORMAT, format, arguments);
    va_end(arguments);
    return false;
}

bool has_operand(const Site *s, int index) {
    return index < s->input_count && s->inputs[index];
}

Value *item_tensor(Site *s, const Item *item) {
    if (!site_ok(s)) return NULL;
    if (item->kind == ITEM_TENSOR)
        return item->initializer ? initializer_value(s->importer, item->initializer) : item->value;
    return site_refuse(s, "%s stands where only a tensor is supported",
                       item->kind == ITEM_SEQUENCE ? "a sequence" : "an empty optional");
}

Value *operand(Site *s, int index) {
    if (!site_require(s, has_operand(s, index), "input %d is missing", index)) return NULL;
    return item_tensor(s, s->inputs[index]);
}

Value *optional_operand(Site *s, int index) {
    return has_operand(s, index) ? operand(s, index) : NULL;
}

Value *frozen_operand(Site *s, int index) {
    if (has_operand(s, index) && s->inputs[index]->initializer) s->inputs[index]->initializer->frozen = true;
    return optional_operand(s, index);
}

Value **operands_from(Site *s, int first, int *count) {
    *count = (int)max_int(s->input_count - first, 0);
    Value **values = ARENA_NEW(s->arena, Value *, *count);
    for (int i = 0; values && i < *count; i++)
        values[i] = operand(s, first + i);
    if (!site_ok(s)) *count = 0;
    return values;
}

Item *item_new(Site *s, Item item) {
    return site_ok(s) ? ARENA_KEEP(s->arena, item) : NULL;
}

Site site_with_operands(Site *s, Values operands) {
    Site inner = *s;
    inner.inputs = ARENA_NEW(s->arena, Item *, operands.count);
    inner.input_count = inner.inputs ? operands.count : 0;
    for (int i = 0; i < inner.input_count; i++)
        if (operands.at[i]) inner.inputs[i] = item_new(s, (Item){.value = operands.at[i]});
    return inner;
}

bool wants_output(const Site *s, int index) {
    return index < s->output_count && *s->node->output[index];
}

void set_output(Site *s, int index, Value *value) {
    if (value && index < s->output_count) s->outputs[index] = item_new(s, (Item){.value = value});
}
