/* A number that is an argument, or that a module keeps between calls, is a scalar tensor, so that one graph
 * serves all its values. Where the code needs to know what follows from such numbers, the example tells, and
 * a guard sends any call that would differ to another graph. Only that result is guarded: for a counter that
 * is compared with zero there are two graphs, and not one for each count. */
#include "script/eval/control.h"

/* Beyond these, a computation is taken to be one on data. */
enum { MOST_FORMULA_NODES = 256, MOST_FORMULA_ELEMENTS = 256 };

typedef struct Formula {
    Evaluation *eval;
    Map seen;
    bool has_number;
} Formula;

void note_number(Evaluation *eval, tj_tensor *tensor) {
    if (!eval_ok(eval) || !context_is_recording(eval->context)) return;
    Value *value = tensor_value(eval->context, tensor);
    if (value && value_block(value) == tracer_builder(eval->context)->graph->body)
        map_put_pointer(&eval->arena, &eval->numbers, value, value);
}

static bool examples_tell(Evaluation *eval, Dims dims) {
    int64_t extent;
    for (int i = 0; i < dims.count; i++)
        if (!recording_example_extent(eval->context, dims.at[i], &extent)) return false;
    return true;
}

/* Whether the value comes of nothing but such numbers, constants and the inputs' sizes. */
static bool is_formula(Formula *formula, Value *value) {
    Evaluation *eval = formula->eval;
    if (map_get_pointer(&eval->numbers, value)) return formula->has_number = true;
    if (map_get_pointer(&formula->seen, value)) return true;
    const Node *node = value->node;
    if (!node || node->block_count || node->op == OP_CUSTOM || !type_is_static(&value->type) ||
        type_static_count(&value->type) > MOST_FORMULA_ELEMENTS ||
        formula->seen.count == MOST_FORMULA_NODES ||
        !map_put_pointer(&eval->arena, &formula->seen, value, value) || !eval_spend(eval, 1))
        return false;
    if (node->op == OP_SIZES) return examples_tell(eval, node->attrs->values);
    for (int i = 0; i < node->input_count; i++)
        if (!node->inputs[i] || !is_formula(formula, node->inputs[i])) return false;
    return true;
}

static Value *decidable_value(Evaluation *eval, Item item) {
    if (!eval->numbers.count || !is_number(item) || !item.tensor || !eval_ok(eval)) return NULL;
    Value *value = tensor_value(eval->context, item.tensor);
    Formula formula = {eval};
    return value && is_formula(&formula, value) && formula.has_number ? value : NULL;
}

/* The same formula outside all branches and loops, where the example can be run and a guard always holds. */
static Value *hoisted(Evaluation *eval, Builder *top, Value *value) {
    if (value_block(value) == top->block) return value;
    Value *known = map_get_pointer(&eval->hoisted, value);
    if (known) return known;
    const Node *node = value->node;
    Value **inputs = ARENA_NEW(&eval->arena, Value *, node->input_count);
    for (int i = 0; i < node->input_count && eval_ok(eval); i++)
        inputs[i] = hoisted(eval, top, node->inputs[i]);
    Node *copy =
        eval_ok(eval) ? build_node(top, node->op, (Values){inputs, node->input_count}, node->attrs) : NULL;
    known = copy ? copy->results[value->index] : NULL;
    return map_put_pointer(&eval->arena, &eval->hoisted, value, known) ? known : NULL;
}

Item number_decided(Evaluation *eval, Item item) {
    Value *value = decidable_value(eval, item);
    if (!value) return item;
    Array *example = map_get_pointer(&eval->decided, value);
    if (!example) {
        eval_set_origin(eval);
        Builder *b = tracer_builder(eval->context);
        Block *block = b->block;
        b->block = b->graph->body;
        example = tracer_fix_value(eval->context, hoisted(eval, b, value));
        b->block = block;
        map_put_pointer(&eval->arena, &eval->decided, value, example);
    }
    return number_from_array(eval, item.kind, example);
}

Item control_decided(Evaluation *eval, Item item) {
    if (eval->decides_control) return number_decided(eval, item);
    if (!eval->could_decide_control) eval->could_decide_control = decidable_value(eval, item);
    return item;
}
