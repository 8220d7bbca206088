/* Which ops may read complex tensors. A formula that was written for reals would often build on them too,
 * and be wrong: it would square where it must multiply by the conjugate. So an op has to be listed here, and
 * is held against PyTorch by tests/interop/sweep/tables/complex.py. */
#include "tracer/core/objects.h"

#include <string.h>

/* The names of C and of script, each followed by a space. `op_` and `op_copy` go by `op`. */
static const char takers[] =
    /* What only hands tensors on. */
    "__getitem__ _assign _assign_subscript _declare _overwrite _set_item _subscript _write_out assign "
    "call cond data dim element_count fork get if insert list pop size trainer wait while "
    /* Making and converting. */
    "_local_scalar_dense _to as_tensor bool cast cdouble cfloat clone complex contiguous copy cpu cuda "
    "detach double empty empty_like empty_permuted empty_strided eye fill float full full_like item "
    "lift_fresh new_empty new_empty_strided new_full new_ones new_tensor new_zeros ones ones_like polar "
    "rand rand_like randn randn_like random requires_grad scalar_tensor tensor to tolist type type_as "
    "zero zeros zeros_like "
    /* Parts. */
    "H _conj adjoint angle conj conj_physical imag isreal mH matrix_H real resolve_conj resolve_neg sgn "
    "view_as_complex view_as_real "
    /* Shapes. */
    "_unsafe_view alias as_strided atleast_1d atleast_2d atleast_3d block_diag broadcast_tensors "
    "broadcast_to cat chunk column_stack concat concatenate constant_pad_nd diag diag_embed diagflat "
    "diagonal diagonal_scatter dsplit dstack expand expand_as flatten flip fliplr flipud hsplit hstack "
    "linalg_diagonal mT meshgrid moveaxis movedim narrow numpy_T pad permute ravel repeat "
    "repeat_interleave reshape reshape_as roll rot90 row_stack select select_scatter slice slice_scatter "
    "split split_with_sizes squeeze stack swapaxes swapdims t tensor_split tile transpose tril triu "
    "unbind unflatten unfold unsqueeze view view_as vsplit vstack "
    /* Indexing. */
    "gather index index_add index_fill index_put index_select masked_fill masked_select put scatter "
    "scatter_add take take_along_dim where "
    /* Arithmetic. */
    "abs absolute add addcmul cos cosh div divide eq equal exp exp2 expm1 isfinite isinf isnan log log10 "
    "log1p log2 mul multiply ne neg negative not_equal positive pow reciprocal rsqrt rsub sigmoid sin "
    "sinh sqrt square sub subtract tan tanh true_divide "
    /* Norms and closeness. */
    "allclose isclose linalg_matrix_norm linalg_norm "
    /* Sums and products. */
    "addbmm addmm addmv baddbmm bmm chain_matmul conv1d conv2d conv3d cross cumsum diff dot einsum "
    "frobenius_norm ger inner kron linalg_cross linalg_matmul linalg_multi_dot linalg_vecdot "
    "linalg_vector_norm linear matmul mean mm mv norm outer std sum tensordot trace var vdot "
    /* Linear algebra. */
    "_linalg_eigh _linalg_solve_ex _linalg_svd cholesky inverse linalg_cholesky linalg_cholesky_ex "
    "linalg_eigvalsh linalg_inv linalg_inv_ex linalg_matrix_exp linalg_matrix_power linalg_solve "
    "linalg_solve_ex linalg_solve_triangular linalg_svdvals matrix_exp matrix_power nuclear_norm "
    /* Fourier transforms. */
    "_fft_c2c _fft_c2r _fft_r2c fft_fft fft_fft2 fft_fftn fft_fftshift fft_hfft fft_hfft2 fft_hfftn "
    "fft_ifft fft_ifft2 fft_ifftn fft_ifftshift fft_ihfft fft_ihfft2 fft_ihfftn fft_irfft fft_irfft2 "
    "fft_irfftn fft_rfft fft_rfft2 fft_rfftn istft stft ";

static bool is_listed(const char *name, size_t length) {
    for (const char *word = takers; *word; word += strcspn(word, " ") + 1)
        if (strncmp(word, name, length) == 0 && word[length] == ' ') return true;
    return false;
}

static bool takes_complex(const char *name) {
    size_t length = strlen(name), suffix = strlen("_copy");
    if (is_listed(name, length)) return true;
    if (length > 1 && name[length - 1] == '_') return is_listed(name, length - 1);
    return length > suffix && !strcmp(name + length - suffix, "_copy") && is_listed(name, length - suffix);
}

const char *context_name_op(tj_context *context, const char *name) {
    const char *outer = context->named_op;
    context->named_op = name;
    return outer;
}

bool check_op_takes_complex(tj_context *context) {
    const char *refusing = context->named_op && !takes_complex(context->named_op) ? context->named_op : NULL;
    for (const OpScope *scope = context->op_scope; scope && !context->named_op; scope = scope->outer)
        if (!takes_complex(scope->op)) refusing = scope->op;
    return !refusing ||
           env_fail(&context->env, TJ_ERROR_UNSUPPORTED, "%s does not take complex tensors", refusing);
}
