/* Enums. A member holds the place of its field in the class, which a branch or a loop may leave to the run.
 */
#include "script/eval/control.h"
#include "script/eval/ops.h"

#include <string.h>

bool is_enum_class(const ClassDef *class_def) {
    return class_def && !strcmp(expr_last_name(class_def->base), "Enum");
}

static Item field_value(Evaluation *eval, const ClassDef *class_def, int place) {
    const FieldDef *field = &class_def->fields.at[place];
    Item value = field->value ? evaluate_in_unit(eval, class_def->unit, field->value) : NO_ITEM;
    return is_constant(value) || value.kind == ITEM_STRING
               ? value
               : eval_refuse(eval, "%s.%s must be a number or a str", class_def->name, field->name);
}

/* Of fields with one value, the first is the member, and the others are more names for it. */
Item enum_of_value(Evaluation *eval, const ClassDef *class_def, Item value) {
    if (value.kind == ITEM_INT) value = int_item(as_int(eval, value));
    if (value.kind == ITEM_FLOAT) value = float_item(as_real(eval, value));
    for (int place = 0; place < class_def->fields.count && eval_ok(eval); place++) {
        if (!items_identical(field_value(eval, class_def, place), value)) continue;
        Item member = collection_item(eval, ITEM_ENUM, ITEMS(int_item(place)));
        if (member.kind) member.collection->class_def = class_def;
        return member;
    }
    SCRATCH_TEXT(shown, eval_env(eval));
    item_print(&shown, value, true);
    return eval_raise(eval, "ValueError: %.200s is not a valid %s", text_string(&shown), class_def->name);
}

Item enum_members(Evaluation *eval, const ClassDef *class_def) {
    Items members = {0};
    for (int place = 0; place < class_def->fields.count && eval_ok(eval); place++) {
        Item member = enum_of_value(eval, class_def, field_value(eval, class_def, place));
        if (member.kind && int_of(items_of(member).at[0]) == place) items_add(eval, &members, member);
    }
    return collection_item(eval, ITEM_LIST, members);
}

Item enum_attribute(Evaluation *eval, Item member, const char *name) {
    const ClassDef *class_def = member.collection->class_def;
    bool wants_name = !strcmp(name, "name");
    if (!wants_name && strcmp(name, "value") != 0) return NO_ITEM;
    Items choices = {0};
    for (int place = 0; place < class_def->fields.count; place++)
        items_add(eval, &choices,
                  wants_name ? string_item(class_def->fields.at[place].name)
                             : field_value(eval, class_def, place));
    return rows_element(eval, choices, control_decided(eval, items_of(member).at[0]));
}

Item enums_equal(Evaluation *eval, Item member, Item other) {
    if (other.kind != ITEM_ENUM || other.collection->class_def != member.collection->class_def)
        return bool_item(false);
    return number_op(eval, "eq", items_of(member).at[0], items_of(other).at[0]);
}
