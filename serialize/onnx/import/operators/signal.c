/* Fourier transforms, their windows, and the mel filter bank. */
#include "ir/library/signal.h"

#include "serialize/onnx/import/operators/shared.h"

/* Whether a signal is real or complex has to be known. */
static Value *with_known_parts(Site *s, Value *x) {
    if (!require_rank(s->b, "the signal", x, 2, TJ_MAX_RANK)) return NULL;
    Dim parts = dim_const(known_extent(s, dim_of(x, -1), "the last extent"));
    return build_reshape(s->b, x, dims_spliced(s->b, dims_of(x), rank_of(x) - 1, DIMS(parts)));
}

static int64_t transformed_axis(Site *s) {
    if (s->opset < 20) return attribute_int(s, "axis", 1);
    return has_operand(s, 2) ? known_int(s, operand(s, 2), "the axis") : -2;
}

Value *translate_dft(Site *s) {
    Value *x = with_known_parts(s, operand(s, 0));
    int axis = normalized_axis(s->b, transformed_axis(s), rank_of(x));
    Fourier fourier = {dim_of(x, axis), attribute_int(s, "inverse", 0), attribute_int(s, "onesided", 0)};
    if (has_operand(s, 1))
        fourier.length = extent_in(s, operand(s, 1), "the length");
    else if (fourier.inverse && fourier.one_sided)
        fourier.length = dim_scale(s->arena, dim_offset(s->arena, fourier.length, -1), 2);
    return build_dft(s->b, x, axis, &fourier);
}

Value *translate_stft(Site *s) {
    Value *signal = operand(s, 0), *window = frozen_operand(s, 2);
    if (rank_of(signal) == 2) signal = build_unsqueeze(s->b, signal, 2);
    int64_t step = known_int(s, operand(s, 1), "the frame step");
    int64_t length = has_operand(s, 3) ? known_int(s, operand(s, 3), "the frame length")
                                       : known_extent(s, window ? dim_of(window, 0) : dim_of(signal, 1),
                                                      "the frame length");
    return build_stft(s->b, with_known_parts(s, signal), window, length, step,
                      attribute_int(s, "onesided", 1));
}

static Value *in_output_dtype(Site *s, Value *x) {
    return build_cast(s->b, x, attribute_dtype(s, "output_datatype", TJ_FLOAT32));
}

Value *translate_cosine_window(Site *s) {
    Dim size = extent_in(s, operand(s, 0), "the size");
    return in_output_dtype(s, build_cosine_window(s->b, s->variant, size, attribute_int(s, "periodic", 1)));
}

static Value *real_operand(Site *s, int index) {
    return build_as_scalar(s->b, build_cast(s->b, required_frozen_operand(s, index), TJ_FLOAT64));
}

Value *translate_mel_weight_matrix(Site *s) {
    MelScale scale = {extent_in(s, operand(s, 0), "the number of mel bins")};
    scale.length = extent_in(s, operand(s, 1), "the length of the transform");
    scale.sample_rate = real_operand(s, 2);
    scale.low = real_operand(s, 3);
    scale.high = real_operand(s, 4);
    return in_output_dtype(s, build_mel_weights(s->b, &scale));
}
