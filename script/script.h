/* Scripts: the code of a text or of a TorchScript archive. A script holds no weights and no state of its own.
 * Each evaluation builds its objects afresh and binds them to a module. Errors go to the context's Env. */
#pragma once

#include "script/syntax/ast.h"
#include "serialize/torch/archive.h"
#include "tracer/function/function.h"

#include <tracejit/script.h>

/* C code that the script can call by name. One of the two is set. */
typedef struct External {
    const char *name;
    tj_forward forward;
    tj_function *function;
} External;

struct tj_script {
    Source source;
    tj_context *context;
    const Unit *text;      /* NULL for an archive */
    TorchArchive *archive; /* NULL for a text */
    uint64_t code_size;    /* of the archive's files that have been parsed */
    const char *entry;     /* of a text: the name to run, or NULL */
    Map units;             /* an archive's files and the library's, parsed when first needed */
    Map operators;         /* the library's overloads of each op, likewise */
    Map result_rules;
    Map externals;
    Map input_keys;   /* of each dict parameter that has been fed, so that their order never changes */
    Map phases;       /* that calls have left a module in, by their spelling */
    Map growing_axes; /* a hint, by buffer: for each axis, whether a graph has changed its extent */
    uint64_t seed;    /* for what `__init__` draws */
};

/* Without code, and with one reference, which is the caller's. */
tj_script *script_new(tj_context *context);

/* The unit of an archive's package, such as "__torch__.torch.nn.functional". NULL if there is none, which is
 * not an error, or if it does not parse. */
const Unit *script_archive_unit(tj_script *script, const char *package);

/* Calls `visit` for the text, or for every file of the archive. */
void script_each_unit(tj_script *script, void (*visit)(void *user, const Unit *unit), void *user);

/* tj_load for the two kinds of file. */
tj_function *script_load_text(tj_context *context, Blob *blob, const char *path,
                              const tj_load_options *options);
tj_function *script_load_archive(tj_context *context, TorchArchive *archive, const tj_load_options *options);
