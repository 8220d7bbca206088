/* An op's definition only says what its result holds: inside it every reshape is a view, and nothing has a
 * memory format. Where the outermost op returns, one rule of results.def then says whether PyTorch would
 * share memory, and how it would lay the result out. */
#pragma once

#include "script/aten/formats.h"
#include "script/eval/evaluation.h"

typedef enum ResultRule {
    RULE_NONE,
#define RULE(NAME, ops) RULE_##NAME,
#include "script/aten/results.def"
#undef RULE
} ResultRule;

typedef struct OpCall {
    const char *name;
    ResultRule rule;
    Arguments arguments; /* without the keywords below */
    MemoryFormat format;
    bool requires_gradient;
    Item out;              /* NO_ITEM if there is none */
    uint64_t first_serial; /* tensors from this one on were made by the op */
} OpCall;

ResultRule result_rule(tj_script *script, const char *name);
/* Finds the rule, and takes the keywords about storage off the arguments. */
OpCall op_call_begin(Evaluation *eval, const char *name, Arguments arguments);
Item op_call_end(Evaluation *eval, const OpCall *call, Item result);

/* Fails unless a tensor of this rank can have the format. A rank of -1 is any. */
MemoryFormat as_memory_format(Evaluation *eval, Item item, int rank);

/* ---- result_layouts.c: of a new tensor that the call gives */

/* The tensors among the arguments and in their lists. */
Tensors tensor_arguments(Evaluation *eval, Arguments arguments);
/* A cheap test for the usual case, in which it is row-major. */
bool result_is_plain(const OpCall *call, Tensors operands);
Layout result_layout(Evaluation *eval, const OpCall *call, Tensors operands, const Type *type);
