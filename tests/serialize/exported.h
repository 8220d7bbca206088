/* Looking into exported ONNX files, in tests. */
#pragma once

#include "tests/testing.h"

#include "runtime/executable.h"
#include "serialize/onnx/export.h"
#include "serialize/onnx/schema.h"
#include "support/file.h"

typedef struct Exported {
    Arena arena;
    Blob *blob;
    const Onnx__ModelProto *model;
    const Onnx__GraphProto *graph;
} Exported;

/* Both fail the test if they cannot. */
Exported open_exported(Env *env, const char *path);
void close_exported(Exported *exported);

/* In the main graph. `first_node` fails the test if there is none. */
int count_nodes(const Exported *exported, const char *op_type);
const Onnx__NodeProto *first_node(const Exported *exported, const char *op_type);
/* "1[batch, 3]": the element type and shape that the graph declares for a tensor; empty if it declares none.
 */
Label declared_type(const Exported *exported, const char *tensor);

/* Exports a graph without weights. */
bool export_graph(Env *env, const Graph *graph, int opset, const char *path);
/* NULL, with the Env's error, on failure. */
Model *import_file(Env *env, const char *path);
/* Interprets what comes back from that opset. */
Executable *through_onnx(Env *env, const Graph *graph, int opset);
