/* An instance is a script's objects, bound to a module: each script module to a module of the tracer, and
 * each parameter and buffer to a weight, which is made if the module lacks it. */
#pragma once

#include "script/attributes.h"

typedef struct Instance {
    Evaluation eval;
    const FunctionDef *function; /* the one to run */
    Item self;                   /* NO_ITEM unless that is a method */
    Attributes attributes;
} Instance;

/* `method` may be NULL. One instance_close follows, also after a failure; it gives an error its place. */
bool instance_open(Instance *instance, tj_script *script, tj_module *module, const char *method);
void instance_close(Instance *instance);
/* Gives a new module the weights and the modes that the archive saved. From then on they are the caller's. */
void archive_prepare_module(tj_script *script, tj_module *module);
/* Calls the function, keeps what it leaves in attributes, and gives its outputs. */
tj_tensor *instance_run(Instance *instance, const Feed *feed);

/* ---- unpickle.c */

/* The archive's module, with its parameters and buffers declared. */
Item archive_root(Evaluation *eval);
Item archive_constant(Evaluation *eval, long index);

/* ---- specialize.c */

/* Records the script for the request's inputs, leaving open each axis that the code lets vary. */
BoundGraph *script_specialize(tj_script *script, Request *request);
