/* The interpreter's kernels: a function for each family of ops. */
#pragma once

#include "runtime/interpreter/cells.h"
#include "runtime/interpreter/rows.h"

/* One op on concrete arrays. It has passed its shape rule, and its results are allocated and not all empty.
 */
typedef struct Operation {
    Arena *scratch; /* freed after the kernel; its Env takes the errors */
    Op op;
    const Attrs *attrs;
    Array *const *inputs;
    int input_count;
    Array *const *results;
} Operation;

/* NULL for an optional input that is absent. */
static inline const Array *operation_input(const Operation *operation, int index) {
    return index < operation->input_count ? operation->inputs[index] : NULL;
}

/* elementwise.c */
/* Whether compute_elementwise knows the op. */
bool has_formula(Op op);
bool compute_elementwise(const Operation *operation);
bool compute_cast(const Operation *operation);

/* movement.c */
bool compute_sizes(const Operation *operation);
bool compute_iota(const Operation *operation);
bool compute_strided_view(const Operation *operation);
bool compute_slice_update(const Operation *operation);
bool compute_concat(const Operation *operation);
bool compute_pad(const Operation *operation);
bool compute_fold(const Operation *operation);

/* indexing.c */
bool compute_take(const Operation *operation);
bool compute_gather(const Operation *operation);
bool compute_scatter(const Operation *operation);

/* reduction.c */
bool compute_reduction(const Operation *operation);
bool compute_extreme_place(const Operation *operation);
bool compute_argsort(const Operation *operation);

/* scan.c */
bool compute_scan(const Operation *operation);
bool compute_running_extreme(const Operation *operation);

/* searching.c */
bool compute_true_indices(const Operation *operation);
bool compute_search_sorted(const Operation *operation);
bool compute_suppress(const Operation *operation);

/* matmul.c */
bool compute_matmul(const Operation *operation);
bool compute_linear(const Operation *operation);
bool compute_attention(const Operation *operation);
bool compute_lstm(const Operation *operation);

/* linalg.c */
bool compute_with_lapack(const Operation *operation);

/* windows.c */
bool compute_conv(const Operation *operation);
bool compute_conv_transpose(const Operation *operation);
bool compute_conv_weight_gradient(const Operation *operation);
bool compute_pool(const Operation *operation);

/* resample.c */
bool compute_resample(const Operation *operation);

/* custom.c */
bool compute_custom(const Operation *operation);

/* normalization.c */
bool compute_softmax(const Operation *operation);
bool compute_batch_norm(const Operation *operation);
bool compute_group_norm(const Operation *operation);
bool compute_layer_norm(const Operation *operation);
bool compute_loss(const Operation *operation);

typedef enum SoftmaxKind { SOFTMAX_PLAIN, SOFTMAX_SAFE, SOFTMAX_LOG } SoftmaxKind;

SoftmaxKind softmax_kind(const Operation *operation);
/* In place, on `count` cells that are `step` apart. */
void softmax_line(Cell *line, int64_t count, int64_t step, SoftmaxKind kind);
