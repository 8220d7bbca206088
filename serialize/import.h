/* What the importers of foreign programs share. Some programs give no graph until the ranks of their
 * arguments are known, or the value of a small argument such as a list of axes. The importer then says so,
 * and the caller keeps the source and imports it again for a call's own arguments. Whatever an importer takes
 * from those beyond dtypes and ranks, it holds with a guard, so TJ_ERROR_GUARD means that another import is
 * due. */
#pragma once

#include "ir/passes/passes.h"

typedef struct ImportArgument {
    const char *name; /* NULL for the next argument in order that no item names */
    /* If set, the port has this type, which must fit what the source declares. */
    const Type *type;
    /* If set, an argument of a real call. It is read during the import, and not kept. */
    Array *example;
} ImportArgument;

typedef struct ImportOptions {
    const ImportArgument *arguments;
    int argument_count;
    /* Computes what the source derives from constants and an op needs at once. Pass interpret_op. */
    Evaluator evaluate;
    const struct CustomOps *custom_ops; /* may be NULL */
} ImportOptions;

typedef struct ImportReport {
    /* The import failed, and might not with examples of the arguments. The error says which are needed. */
    bool needs_examples;
    /* The graph guards something taken from the examples, or assumed for want of them: keep the source, and
     * import it again with the arguments of a call that fails with TJ_ERROR_GUARD. */
    bool used_examples;
} ImportReport;
