/* The front end for torch.export's programs. A program is a graph of ATen's ops already, so each node is one
 * call of the op table that scripts use, inside a recording. Errors go to the context's Env. */
#pragma once

#include "serialize/torch/program.h"
#include "tracer/function/function.h"

/* tj_load for a program, whose reference it takes over. NULL only fails. */
tj_function *exported_load(tj_context *context, ExportedProgram *program, const tj_load_options *options);
