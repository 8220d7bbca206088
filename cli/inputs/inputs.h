/* A model's inputs: those that -i and --shape give, and seeded ones for the rest. */
#pragma once

#include "cli/inputs/model.h"

/* A tensor for each -i, then a placeholder for each --shape, under the name that it was given, if any. */
typedef struct Given {
    tj_tensor **tensors;
    const char **sources; /* for messages */
    int count;
} Given;

/* Whether read_given would make use of the subject's function: there is a picture or a --shape, or nothing.
 */
bool given_needs_ports(const OpenModel *model);
/* What an -i names, without any NAME=. */
const char *input_path(const char *argument);
/* The subject's function may be NULL, or have no graph yet. */
bool read_given(OpenModel *model, Given *given);

/* The tuple that the subject's function takes. `example` is a zoo model's own, or NULL. */
tj_tensor *complete_inputs(const OpenModel *model, const Given *given, tj_tensor *example, Purpose purpose);

/* Whether they have the number, the dtypes and the fixed extents of the function's inputs. */
bool inputs_fit(const tj_function *function, tj_tensor *inputs);
