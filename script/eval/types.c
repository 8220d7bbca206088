/* Type annotations. Evaluation knows each value's kind, so an annotation is checked where a value meets it.
 */
#include "script/eval/control.h"
#include "script/eval/ops.h"

#include <string.h>

enum { MAX_TYPE_ALIASES = 16 };

static const char *usual_spelling(const char *name) {
    static const char *const spellings[][2] = {
        {"list", "List"},          {"Size", "List"},        {"Sequence", "List"},    {"tuple", "Tuple"},
        {"dict", "Dict"},          {"NoneType", "None"},    {"device", "str"},       {"Device", "str"},
        {"dtype", "int"},          {"Number", "number"},    {"Parameter", "Tensor"}, {"LongTensor", "Tensor"},
        {"FloatTensor", "Tensor"}, {"BoolTensor", "Tensor"}};
    for (int i = 0; i < COUNT_OF(spellings); i++)
        if (name[0] == spellings[i][0][0] && !strcmp(name, spellings[i][0])) return spellings[i][1];
    return name;
}

static bool is_archive_name(const Expr *expr) {
    while (expr->kind == EXPR_ATTRIBUTE)
        expr = expr->left;
    return !strcmp(expr_last_name(expr), "__torch__");
}

Annotation annotation_read(Evaluation *eval, const Unit *unit, const Expr *expr) {
    const Definition *definition = NULL;
    for (int i = 0; expr && (expr->kind == EXPR_NAME || expr->kind == EXPR_STRING) && i < MAX_TYPE_ALIASES;
         i++) {
        definition = unit_definition(unit, expr->text);
        if (!definition || !definition->value) break;
        expr = definition->value;
    }
    Annotation annotation = {unit, expr, "", .class_def = definition ? definition->class_def : NULL};
    if (!expr) return annotation;
    if (expr->kind == EXPR_SUBSCRIPT) {
        annotation.name = usual_spelling(expr_last_name(expr->left));
        annotation.arguments =
            expr->right->kind == EXPR_TUPLE ? expr->right->items : (Exprs){(Expr **)&expr->right, 1};
    } else if (expr->kind == EXPR_OPERATOR && !strcmp(expr->text, "__or__")) {
        annotation.name = "Union";
        annotation.arguments = expr->items;
    } else if (is_archive_name(expr)) {
        Item named = evaluate_in_unit(eval, unit, expr);
        annotation.class_def = named.kind == ITEM_CLASS ? named.class_def : NULL;
    } else {
        annotation.name = expr->kind == EXPR_NONE
                              ? "None"
                              : usual_spelling(expr->kind == EXPR_STRING ? expr->text : expr_last_name(expr));
    }
    return annotation;
}

static bool all_fit(Evaluation *eval, Items items, const Annotation *annotation, int argument) {
    for (int i = 0; argument < annotation->arguments.count && i < items.count; i++)
        if (!item_fits(eval, items.at[i], annotation->unit, annotation->arguments.at[argument])) return false;
    return true;
}

static bool fits_tuple(Evaluation *eval, Item item, const Annotation *annotation) {
    Exprs types = annotation->arguments;
    if (item.kind != ITEM_TUPLE) return false;
    if (annotation->expr->kind != EXPR_SUBSCRIPT) return true;
    if (types.count == 2 && types.at[1]->kind == EXPR_ELLIPSIS)
        return all_fit(eval, items_of(item), annotation, 0);
    for (int i = 0; i < types.count && i < items_of(item).count; i++)
        if (!item_fits(eval, items_of(item).at[i], annotation->unit, types.at[i])) return false;
    return types.count == items_of(item).count;
}

static bool fits_any(Evaluation *eval, Item item, const Annotation *annotation) {
    for (int i = 0; i < annotation->arguments.count; i++)
        if (item_fits(eval, item, annotation->unit, annotation->arguments.at[i])) return true;
    return false;
}

static bool fits_annotation(Evaluation *eval, Item item, const Annotation *annotation) {
    const char *name = annotation->name;
    /* The library follows PyTorch's ops, where an int will do for a float, and a tuple for a list. */
    bool lenient = annotation->unit->source->built_in;
    if (annotation->class_def)
        return has_collection(item) &&
               (class_derives(eval, item.collection->class_def, annotation->class_def->name) ||
                (item.kind == ITEM_TUPLE && class_derives(eval, annotation->class_def, "NamedTuple")));
    if (!strcmp(name, "Tensor")) return item.kind == ITEM_TENSOR;
    if (!strcmp(name, "int")) return item.kind == ITEM_INT;
    if (!strcmp(name, "float")) return item.kind == ITEM_FLOAT || (lenient && item.kind == ITEM_INT);
    if (!strcmp(name, "bool")) return item.kind == ITEM_BOOL;
    if (!strcmp(name, "number")) return is_number(item);
    if (!strcmp(name, "complex")) return is_complex_number(item);
    if (!strcmp(name, "str")) return item.kind == ITEM_STRING;
    if (!strcmp(name, "None")) return item.kind == ITEM_NONE;
    if (!strcmp(name, "slice")) return item.kind == ITEM_SLICE;
    if (!strcmp(name, "Optional")) return item.kind == ITEM_NONE || fits_any(eval, item, annotation);
    if (!strcmp(name, "Union") || !strcmp(name, "Final")) return fits_any(eval, item, annotation);
    if (!strcmp(name, "Tuple")) return fits_tuple(eval, item, annotation);
    if (!strcmp(name, "List"))
        return (item.kind == ITEM_LIST || (lenient && item.kind == ITEM_TUPLE)) &&
               all_fit(eval, items_of(item), annotation, 0);
    if (!strcmp(name, "Dict"))
        return item.kind == ITEM_DICT && all_fit(eval, item.collection->contents.keys, annotation, 0) &&
               all_fit(eval, items_of(item), annotation, 1);
    if (!strcmp(name, "Any")) return true;

    if (item.kind == ITEM_OBJECT) return class_derives(eval, item.collection->class_def, name);
    const Unit *layers = library_package(eval->script, "torch.nn");
    if (layers && unit_definition(layers, name)) return false;
    return eval_refuse(eval, "the type '%s' is outside the script subset",
                       annotation_label(annotation->expr).text)
        .kind;
}

bool item_fits(Evaluation *eval, Item item, const Unit *unit, const Expr *type) {
    if (!type || item.kind == ITEM_UNDEFINED || item.kind == ITEM_LOST) return true;
    DESCEND_OR_RETURN(eval_descend(eval), false);
    if (item.kind == ITEM_MAYBE) item = items_of(item).at[1];
    if (item.kind == ITEM_ROWS) item = (Item){item.rows->kind};
    Annotation annotation = annotation_read(eval, unit, type);
    return fits_annotation(eval, item, &annotation);
}

bool check_type(Evaluation *eval, Item item, const Unit *unit, const Expr *type, const char *what) {
    /* PyTorch has checked an archive's code, and the library checks arguments as it picks an overload. */
    if (unit != eval->script->text || item_fits(eval, item, unit, type)) return eval_ok(eval);
    SCRATCH_TEXT(shown, eval_env(eval));
    if (has_collection(item) && !item.collection->class_def) item_print(&shown, item, true);
    eval_fail(eval, "%s must be %s, not %.200s", what, annotation_label(type).text,
              shown.length ? text_string(&shown) : item_type_name(item));
    return false;
}

static void append_type(Label *label, const Expr *type) {
    if (type->kind == EXPR_SUBSCRIPT) {
        label_append(label, "%s[", expr_last_name(type->left));
        append_type(label, type->right);
        label_append(label, "]");
    } else if (type->kind == EXPR_TUPLE || type->kind == EXPR_OPERATOR) {
        for (int i = 0; i < type->items.count; i++) {
            if (i) label_append(label, type->kind == EXPR_TUPLE ? ", " : " | ");
            append_type(label, type->items.at[i]);
        }
    } else {
        label_append(label, "%s", type->kind == EXPR_NONE ? "None" : type->text ? type->text : "...");
    }
}

Label annotation_label(const Expr *type) {
    Label label = {0};
    append_type(&label, type);
    return label;
}
