/* Writing models as ONNX. docs/onnx-export.md says what becomes of each op. */
#pragma once

#include "ir/model.h"

enum { OLDEST_EXPORT_OPSET = 9, DEFAULT_EXPORT_OPSET = 17, NEWEST_EXPORT_OPSET = 23 };

typedef struct Names {
    const char *const *at; /* a NULL item keeps its name */
    int count;
} Names;

/* All zeros gives the defaults. tj_onnx_options, in the public header, describes the fields. */
typedef struct ExportOptions {
    int opset;
    Names input_names, output_names;
    bool initializers_as_inputs, external_data, native_bfloat16, no_fusion, no_guards;
    const Model *weights; /* has the data, by name, of the weights that have only a shape */
    /* Runs once, on a copy of the graph, after the built-in passes. What it leaves is verified. */
    bool (*edit)(void *user, Graph *graph);
    void *user;
} ExportOptions;

/* Writes the model's first graph. `options` may be NULL. */
bool onnx_export(Env *env, const Model *model, const ExportOptions *options, const char *path);
