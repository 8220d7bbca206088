#include "jit/cpu/element_sources.h"

enum { MOST_PROBED_NODES = 64 };

/* Of the view or the elementwise op that makes `element`. */
static Element operand_element(Lowering *l, const Element *element, int input) {
    const Node *node = element->value->node;
    Element operand = {node->inputs[input]};
    if (is_view(node))
        view_source(l, node, element->index, operand.index);
    else
        broadcast_source(lowered_shape(l, operand.value), (Dims){element->index, rank_of(element->value)},
                         operand.index);
    return operand;
}

Element element_beneath_views(Lowering *l, Element element) {
    while (element.value->node && is_view(element.value->node))
        element = operand_element(l, &element, 0);
    return element;
}

Element element_source(Lowering *l, const Element *element, int input) {
    return element_beneath_views(l, operand_element(l, element, input));
}

static bool varies_along(Lowering *l, const Kernel *k, const Element *element, AxisSet axis, int *budget) {
    AxisSet depends = 0;
    for (int i = 0; element->value && i < rank_of(element->value); i++)
        depends |= index_depends(k, element->index[i]);
    if (!(depends & axis)) return false;
    const Node *node = element->value->node;
    if (!node || !(is_view(node) || op_is(node->op, OP_ELEMENTWISE)) || --*budget < 0) return true;
    for (int i = 0; i < node->input_count; i++) {
        Element operand = operand_element(l, element, i);
        if (varies_along(l, k, &operand, axis, budget)) return true;
    }
    return false;
}

bool element_varies_along(Lowering *l, const Kernel *k, const Element *element, AxisSet axis) {
    return varies_along(l, k, element, axis, &(int){MOST_PROBED_NODES});
}
