/* ONNX models written as a few lines of text, and run through the interpreter, for tests of the importer.
 *
 *     input x f32[batch,3] ;             `?` is an unknown extent, and a bare `f32` an unknown rank
 *     weight w f32[3] 1,2,3 ;            an initializer, as raw data
 *     external v f32[3] weights.bin 8 ;  one in another file, at an offset
 *     Clip x,,w -> y axis=1 alpha=0.5 pads=[1,1] scales=[1.0,2.0] mode='edge' given=@name body={ ... } ;
 *     RNN x,w,r -> y activations=['Relu'] ;
 *     function local.Twice a -> b { Add a,a -> b ; } ;
 *     output y ;                         or with a type, as for an input
 *
 * Spaces separate the words, and stand nowhere else. */
#pragma once

#include "tests/graphs.h"

#include "serialize/onnx/onnx.h"

/* The bytes of the file. Every domain that the text names is imported at version 1. */
Blob *onnx_from_text(Env *env, int opset, const char *text);

/* As onnx_import, with `examples` spelled as for parsed_array, and ending with NULL. They may be NULL. */
Model *import_text(Env *env, int opset, const char *text, const char *const *examples, ImportReport *report);
#define ARRAYS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Output `index` of the model on these arguments, or NULL with an error in the Env. */
Array *run_imported(Env *env, const Model *model, const char *const *arguments, int index);

/* The model gives the `expected` outputs, also once it is optimised: exactly for integers, and within 1e-6
 * for floats. It is imported with examples only if it asks for them, or breaks a guard. */
#define assert_computes(env, opset, text, arguments, expected) \
    check_computes(env, opset, text, arguments, expected, __FILE__, __LINE__)
void check_computes(Env *env, int opset, const char *text, const char *const *arguments,
                    const char *const *expected, const char *file, int line);

/* The import fails with this status, and `words` in its message. */
#define assert_not_imported(env, opset, text, status, words)    \
    do {                                                        \
        assert_null(import_text(env, opset, text, NULL, NULL)); \
        assert_error(env, status, words);                       \
    } while (0)
