/* Exporting to ONNX, with options. tj_save to a path that ends in .onnx does the same with none, and tj_load
 * imports. Errors, ownership and threads are as context.h says. */
#ifndef TRACEJIT_ONNX_H
#define TRACEJIT_ONNX_H

#include <tracejit/graph.h>

TJ_BEGIN_DECLARATIONS

typedef struct tj_onnx_options {
    size_t struct_size;
    int opset; /**< 9 to 23; 17 */

    /** Names for the first so many inputs and outputs. One that is NULL stays as it is. Dynamic axes keep the
     * names that they were traced or loaded with. */
    const char *const *input_names;
    int input_name_count;
    const char *const *output_names;
    int output_name_count;

    bool initializers_as_inputs; /**< a runtime's caller may then replace the weights */
    bool external_data;          /**< the weights go to PATH.data, as they do anyway past 2 GiB */
    /** A safetensors file with the weights that have only a shape. They are copied a piece at a time. */
    const char *weights;

    bool state_outputs;   /**< has no effect: an updated buffer is always an input and an output, NAME.next */
    bool native_bfloat16; /**< ops compute in bfloat16 where the opset allows, which few CPU runtimes can */
    bool no_guards;       /**< the file does not check what the trace assumed */
    bool no_fusion;       /**< spelled-out norms, and log-softmax with NLL, stay as they are */

    /** Each runs once, in order, after the built-in passes, on a copy of the graph. */
    const tj_pass *passes;
    int pass_count;
} tj_onnx_options;

/** tj_export_onnx(function, path, .opset = 13): writes its graph and weights. An op that the opset lacks is
 * built from others, or else the error names the opsets that have it. Nothing is kept or changed, and a
 * failure leaves the old files whole. */
#define tj_export_onnx(function, ...) tj_export_onnx_with(function, TJ_LAST_(tj_onnx_options, __VA_ARGS__))
bool tj_export_onnx_with(tj_function *function, const char *path, const tj_onnx_options *options);

TJ_END_DECLARATIONS

#endif
