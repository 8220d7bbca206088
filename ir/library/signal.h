/* Signal processing. A signal's last axis has its real part, and perhaps its imaginary one. */
#pragma once

#include "ir/compose.h"

/* ---- fourier.c. The extent of that last axis must be constant. */

typedef struct Fourier {
    Dim length; /* of the signal, which is cut or padded with zeros to that */
    bool inverse;
    bool one_sided; /* the spectrum has only the frequencies up to half the length, and the signal is real */
    enum { SCALE_INVERSE, SCALE_NONE, SCALE_BY_ROOT, SCALE_BY_LENGTH } scaling; /* the first as NumPy does */
} Fourier;

/* How many frequencies a one-sided spectrum has. */
Dim half_spectrum(Builder *b, Dim length);
Value *build_dft(Builder *b, Value *x, int axis, const Fourier *fourier);
/* signal [N, samples, parts] gives [N, frames, frequencies, 2]. `window` may be NULL. */
Value *build_stft(Builder *b, Value *signal, Value *window, int64_t length, int64_t step, bool one_sided);

/* ---- filter_banks.c. Both give float64. */

typedef enum CosineWindow { WINDOW_HANN, WINDOW_HAMMING, WINDOW_BLACKMAN } CosineWindow;

/* With ONNX's coefficients. */
Value *build_cosine_window(Builder *b, CosineWindow kind, Dim size, bool periodic);

typedef struct MelScale {
    Dim filters, length;             /* the second of the Fourier transform */
    Value *sample_rate, *low, *high; /* float64 scalars, in hertz */
} MelScale;

/* ONNX's triangular filters, as [frequencies, filters]. */
Value *build_mel_weights(Builder *b, const MelScale *scale);
