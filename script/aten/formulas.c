#include "script/aten/formulas.h"

#include <string.h>

static const Formula *const families[] = {
#define FAMILY(name) name##_formulas,
#include "script/aten/formulas/families.def"
#undef FAMILY
    NULL};

const Formula *find_formula(const char *name) {
    for (const Formula *const *family = families; *family; family++)
        for (const Formula *row = *family; row->name; row++)
            if (row->name[1] == name[1] && !strcmp(row->name, name)) return row;
    return NULL;
}

Item call_formula(Evaluation *eval, const Formula *formula, Arguments arguments) {
    if (arguments.positional.count != formula->arguments || arguments.keywords.count)
        return eval_fail(eval, "%s takes %d positional arguments", formula->name, formula->arguments);
    OpScope scope;
    Builder *b = op_scope_begin(&scope, eval->context, NULL, formula->name + 1);
    if (!b) return NO_ITEM;
    Value *results[MAX_OP_RESULTS] = {0};
    results[0] = formula->build(eval, b, arguments.positional.at, results + 1);
    tj_tensor *tensors = tensors_from_values(eval->context, (Values){results, 1 + formula->other_results});
    return items_of_tuple(eval, op_scope_end(&scope, tensors));
}
