/* Looking inside a function: its intermediate values, its first NaN, a summary, and a picture.
 *
 * Values are computed by the reference interpreter, on the graph as it was traced or loaded. None of these
 * changes the module or the random numbers. context.h says who owns the results and which thread may call
 * these. */
#ifndef TRACEJIT_DEBUG_H
#define TRACEJIT_DEBUG_H

#include <tracejit/check.h>

TJ_BEGIN_DECLARATIONS

/** Calls the function, and gives a tuple of the values with these names, under those names. A name is an
 * output's, a value's as the graph's text has it after the `%`, or a module's, which stands for the last
 * value that it records. "*" stands for every value that was computed. A value in a loop is that of the last
 * iteration. */
tj_tensor *tj_inspect(tj_function *function, tj_tensor *input, const char *const *names, int name_count);

/** Calls the function, and stops at the first input, weight or result that holds a NaN. The report has
 * `passed` if there is none; otherwise its stage is "nan". */
const tj_check_report *tj_find_nan(tj_function *function, tj_tensor *input);

/** Tables of the inputs, outputs, weights and ops, with the floating-point operations of a call, as text.
 * `input` may be NULL or placeholders, and gives the dynamic extents; any other counts as one. */
const char *tj_summary(tj_function *function, tj_tensor *input);

typedef struct tj_view_options {
    size_t struct_size;
    const char *title; /**< the graph's name */
    tj_tensor *input;  /**< as for tj_summary */
    bool profile; /**< calls the function on `input` a few times, on the CPU, and shows each kernel's time */
} tj_view_options;

/** tj_view(function, path): draws the graph. A path that ends in .html gets one page that needs no other
 * file, and one that ends in .dot gets Graphviz source. A failure leaves the old file whole. */
#define tj_view(function, ...) tj_view_with(function, TJ_LAST_(tj_view_options, __VA_ARGS__))
bool tj_view_with(tj_function *function, const char *path, const tj_view_options *options);

TJ_END_DECLARATIONS

#endif
