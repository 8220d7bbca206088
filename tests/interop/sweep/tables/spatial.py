"""Convolutions, pooling, resizing, sampling and padding."""

import torch
from entries import FLOATS, SINGLE, SOME, op
from inputs import Among, Permutation, T, W

LINE, IMAGE, VOLUME = T(2, 4, 11), T(2, 4, 7, 9), T(1, 2, 4, 5, 6)
BY_RANK = {1: LINE, 2: IMAGE, 3: VOLUME}
CONV = "tj_conv(NULL, NULL, x, .weight = w"
ONCE = dict(dtypes=SINGLE, scenes="plain")

# ---- Convolutions

op(
    "F.conv1d(x, w, b, 2, 1)",
    f"{CONV}, .bias = b, .stride = 2, .padding = 1)",
    "Conv(x, w, b, strides=[2], pads=[1, 1])",
    x=LINE,
    w=W(3, 4, 3),
    b=W(3),
)
op(
    "F.conv2d(x, w, None, [2, 1], [0, 2], [1, 2], 2)",
    f"{CONV}, .strides = TJ_LIST(2, 1), .paddings = TJ_LIST(0, 2), .dilations = TJ_LIST(1, 2), .groups = 2)",
    "Conv(x, w, strides=[2, 1], pads=[0, 2, 0, 2], dilations=[1, 2], group=2)",
    x=IMAGE,
    w=W(6, 2, 3, 2),
)
op("F.conv2d(x, w, padding=1, groups=4)", f"{CONV}, .padding = 1, .groups = 4)", x=IMAGE, w=W(4, 1, 3, 3))
op("F.conv2d(x, w, padding='same')", onnx="Conv(x, w, auto_pad='SAME_UPPER')", x=IMAGE, w=W(3, 4, 2, 4), dtypes=SINGLE)
op("F.conv3d(x, w, b)", f"{CONV}, .bias = b)", "Conv(x, w, b)", x=VOLUME, w=W(3, 2, 2, 3, 2), b=W(3), dtypes=SINGLE)
op("F.conv2d(x, w)", x=T(4, 5, 5), w=W(3, 4, 2, 2), dtypes=(torch.float32, torch.int64))
op("F.conv2d(x, w)", f"{CONV})", x=IMAGE, w=W(3, 4, 8, 2), **ONCE)
op(
    "F.conv_transpose2d(x, w, b, 2, 1, 1, 2)",
    "tj_conv_transpose(NULL, NULL, x, .weight = w, .bias = b, .stride = 2, .padding = 1, .output_padding = 1, .groups = 2)",
    "ConvTranspose(x, w, b, strides=[2, 2], pads=[1] * 4, output_padding=[1, 1], group=2)",
    x=IMAGE,
    w=W(4, 3, 3, 3),
    b=W(6),
)
op("F.conv_transpose1d(x, w, None, 3, 0, 0, 1, 2)", x=LINE, w=W(4, 3, 2), dtypes=SINGLE)
op("F.conv_transpose3d(x, w)", x=VOLUME, w=W(2, 3, 2, 2, 2), **ONCE)
op("torch.convolution(x, w, None, [2], [1], [1], False, [0], 1)", x=LINE, w=W(3, 4, 3), **ONCE)
op("F.unfold(x, [2, 3], 2, 1, [1, 2]), torch.im2col(x, [1, 1], [1, 1], [0, 0], [2, 2])", x=IMAGE, exact=True)
op("F.fold(x, [4, 5], 2, 1, 1, 1)", onnx="Col2Im(x, [4, 5], [2, 2], pads=[1] * 4)", x=T(2, 8, 30))
op("torch.col2im(x, [4, 5], [2, 2], [2, 1], [0, 0], [1, 3])", x=T(8, 4), dtypes=SINGLE)

# ---- Pooling

for n, x in BY_RANK.items():
    dtypes = FLOATS if n == 2 else SINGLE
    for ceil in (False, True):
        window = f"kernel_shape=[3] * {n}, strides=[2] * {n}, pads=[1] * {2 * n}, ceil_mode={int(ceil)}"
        c = f"x, .kernel = 3, .stride = 2, .padding = 1, .ceil_mode = {int(ceil)}"
        op(f"F.max_pool{n}d(x, 3, 2, 1, 1, {ceil})", f"tj_max_pool({c})", f"MaxPool(x, {window})", x=x, dtypes=dtypes, exact=True)
        op(
            f"F.avg_pool{n}d(x, 3, 2, 1, {ceil}, $counted)",
            f"tj_avg_pool({c}, .exclude_padding = !$counted)",
            f"AveragePool(x, {window}, count_include_pad=int($counted))",
            counted=(True, False),
            x=x,
            dtypes=dtypes,
        )
    sizes = [3, 4, 8][:n]
    op(f"F.max_pool{n}d_with_indices(x, 2, 1, 1, 2)", x=x, dtypes=dtypes, exact=True)
    op(f"F.adaptive_avg_pool{n}d(x, $size)", "tj_adaptive_avg_pool(x, $size)", size=(sizes,), x=x, dtypes=dtypes)
    op(f"torch.adaptive_max_pool{n}d(x, {sizes})", x=x, dtypes=dtypes, exact=True)
op("F.max_pool2d(x, [2, 3])", "tj_max_pool(x, .kernels = TJ_LIST(2, 3))", x=IMAGE, dtypes=(torch.int64, torch.uint8))
op("F.max_pool2d(x, 2, 2, 2)", "tj_max_pool(x, .kernel = 2, .padding = 2)", x=IMAGE, **ONCE)
op("F.avg_pool2d(x, [2, 4], ceil_mode=True, divisor_override=3)", x=IMAGE, dtypes=(*FLOATS, torch.int64))
op("F.adaptive_avg_pool2d(x, 1)", onnx="GlobalAveragePool(x)", x=T(1, 2, 100, 90))
op("F.adaptive_max_pool2d(x, 1)", x=IMAGE, exact=True)
op("x.amax([2, 3], True)", onnx="GlobalMaxPool(x)", x=IMAGE, exact=True)
op("x.norm(3, [2, 3], True)", onnx="GlobalLpPool(x, p=3)", x=IMAGE)
op("x.unfold(2, 3, 2).norm(2, 3)", onnx="LpPool(x, kernel_shape=[3], strides=[2])", x=LINE)
op(
    "torch.max_unpool2d(x, i, [4, 6])",
    onnx="MaxUnpool(x, i, kernel_shape=[2, 2], strides=[2, 2])",
    x=T(1, 1, 2, 3),
    i=Permutation(24, 1, 1, 2, 3),
    exact=True,
)
op("torch.max_unpool3d(x, i, [2, 4, 2], [2] * 3, [0] * 3)", x=T(1, 1, 1, 2, 1), i=Permutation(16, 1, 1, 1, 2, 1), **ONCE)

# ---- Resizing

NEAREST = "coordinate_transformation_mode='asymmetric', nearest_mode='floor'"
for size in ([3, 20], [46, 9]):
    x = T(1, 2, 14, 9)
    op("F.interpolate(x, $s)", "tj_interpolate(x, .size = $s)", s=(size,), x=x, exact=True)
    op(
        "F.interpolate(x, $s, mode='nearest-exact')",
        "tj_interpolate(x, .size = $s, .mode = TJ_NEAREST_EXACT)",
        s=(size,),
        x=x,
        exact=True,
    )
    for mode, name in dict(bilinear="linear", bicubic="cubic").items():
        for corners, coordinates in {False: "half_pixel", True: "align_corners"}.items():
            op(
                f"F.interpolate(x, $s, mode='{mode}', align_corners={corners})",
                f"tj_interpolate(x, .size = $s, .mode = TJ_{name.upper()}, .align_corners = {int(corners)})",
                f"Resize(x, None, None, [1, 2] + $s, mode='{name}', coordinate_transformation_mode='{coordinates}')",
                s=(size,),
                x=x,
                dtypes=FLOATS if size[0] == 3 else SINGLE,
                # Row 11 of 46 lies exactly on a pixel. PyTorch's rounding decides which neighbour it weighs by zero.
                scenes="- masked" if size[0] == 46 and not corners else None,
            )
        op(
            f"F.interpolate(x, $s, mode='{mode}', antialias=True)",
            f"tj_interpolate(x, .size = $s, .mode = TJ_{name.upper()}, .antialias = true)",
            s=([size[0] - 1, 4],),
            x=x,
            dtypes=(torch.float32, torch.uint8),
        )
op("F.interpolate(x, [45, 9], mode=$mode)", mode=("bilinear", "bicubic"), x=T(1, 2, 14, 9), dtypes=(torch.float32, torch.uint8))
op(
    "F.interpolate(x, scale_factor=2.0)",
    "tj_interpolate(x, .scale = 2)",
    f"Resize(x, None, [1.0, 1, 2, 2], {NEAREST})",
    x=IMAGE,
    exact=True,
)
op("F.interpolate(x, scale_factor=$s)", s=(1.1, 1.7, 1 / 3), x=IMAGE, dtypes=SINGLE, exact=True)
op(
    "F.interpolate(x, scale_factor=$s, mode=$mode)",
    s=(1.7, 0.6),
    mode=("bilinear", "bicubic", "nearest-exact"),
    x=IMAGE,
    dtypes=SINGLE,
)
op("F.interpolate(x, scale_factor=1.1, mode=$mode)", mode=("bilinear", "nearest-exact"), x=IMAGE, dtypes=SINGLE)
# Where the shape stays, PyTorch's forward kernel resamples but its backward one copies.
op("F.interpolate(x, scale_factor=1.1, mode='bicubic')", x=IMAGE, dtypes=SINGLE, gradients=False)
op("F.interpolate(x, scale_factor=1.7, mode='linear', recompute_scale_factor=True)", x=LINE, dtypes=SINGLE)
op("F.interpolate(x, 1, mode='linear', align_corners=True)", x=LINE, dtypes=SINGLE)
op("F.interpolate(x, [3, 7, 6], mode=$mode)", mode=("nearest", "nearest-exact", "trilinear", "area"), x=VOLUME, dtypes=SINGLE)
op("torch.upsample_nearest1d(x, [5]), torch.upsample_linear1d(x, [5], False)", x=LINE, **ONCE)
op("torch.upsample_bicubic2d(x, [5, 4], False)", x=IMAGE, **ONCE)
op("torch.upsample_nearest2d(x, [5, 4]), torch.upsample_bilinear2d(x, [5, 4], True)", x=IMAGE, **ONCE)
op("torch.upsample_nearest3d(x, [5, 4, 3]), torch.upsample_trilinear3d(x, [5, 4, 3], True)", x=VOLUME, **ONCE)

# ---- Sampling

GRID = Among([-3.25, -1.125, -1, -0.875, -0.5, -0.3, 0, 0.1, 0.25, 0.7, 1, 1.25, 2, 7], 2, 5, 6, 2)
for mode, name in dict(bilinear="linear", nearest="nearest", bicubic="cubic").items():
    op(
        f"F.grid_sample(x, g, '{mode}', $padding, $corners)",
        onnx=f"GridSample(x, g, mode='{name}', padding_mode=$padding, align_corners=int($corners))",
        padding=("zeros", "border", "reflection"),
        corners=(False, True),
        x=T(2, 2, 4, 5),
        g=GRID,
        dtypes=SINGLE,
    )
op("torch.grid_sampler(x, g, 0, 0, False)", "tj_grid_sample(x, g)", "GridSample(x, g)", x=VOLUME, g=W(1, 2, 3, 4, 3))
op(
    "torch.grid_sampler_2d(x, g, 2, 2, True)",
    "tj_grid_sample(x, g, .mode = TJ_GRID_CUBIC, .padding = TJ_GRID_REFLECTION, .align_corners = true)",
    x=T(2, 2, 4, 5),
    g=GRID,
    **ONCE,
)
op("torch.grid_sampler_3d(x, g, 1, 1, False)", x=VOLUME, g=W(1, 2, 3, 4, 3), **ONCE)
op(
    "F.affine_grid(x, [2, 1, 4, $n], $corners)",
    onnx="AffineGrid(x, [2, 1, 4, $n], align_corners=int($corners))",
    n=(1, 5),
    corners=(False, True),
    x=W(2, 2, 3),
    dtypes=SINGLE,
)
op("torch.affine_grid_generator(x, [1, 1, 2, 3, 4], False)", "tj_affine_grid(x, TJ_LIST(1, 1, 2, 3, 4))", x=W(1, 3, 4))

# ---- Padding and shuffling

for mode, name in dict(constant="constant", reflect="reflect", replicate="edge", circular="wrap").items():
    op(
        f"F.pad(x, [3, 1, 0, 2], '{mode}')",
        f"tj_pad(x, TJ_LIST(3, 1, 0, 2), .mode = TJ_PAD_{mode.upper()})",
        f"Pad(x, [0, 0, 0, 3, 0, 0, 2, 1], mode='{name}')",
        x=IMAGE,
        dtypes=SOME[:3],
        exact=True,
    )
    # PyTorch wraps around what a cut leaves, and reads its unwritten result if that is too short.
    cutting = [1, -2] if mode == "circular" else [2, -2]
    op(
        f"F.pad(x, $amounts, '{mode}')",
        f"tj_pad(x, $amounts, .mode = TJ_PAD_{mode.upper()})",
        amounts=([-1, 2], cutting, [3, 0], [4, 0]),
        x=T(1, 2, 3),
        **ONCE,
    )
op(
    "F.pad(x, [1, 2], value=$v)",
    "tj_pad(x, TJ_LIST(1, 2), .value = $v)",
    "Pad(x, [1, 2], like($v))",
    v=(2.5, -float("inf")),
    x=T(3),
    exact=True,
)
op("torch.constant_pad_nd(x, [1, -1], 2), torch.reflection_pad1d(x, [1, 2]), torch.replication_pad1d(x, [2, 1])", x=LINE, **ONCE)
op(
    "F.pixel_shuffle(x, 2)",
    "tj_pixel_shuffle(x, 2)",
    "DepthToSpace(x, blocksize=2, mode='CRD')",
    x=T(1, 8, 2, 3),
    dtypes=SOME,
    exact=True,
)
op("F.pixel_unshuffle(x, 2)", onnx="SpaceToDepth(x, blocksize=2)", x=T(2, 1, 4, 6), exact=True)
op("F.pixel_unshuffle(x, 2), torch.channel_shuffle(x, 2)", x=T(1, 6, 4, 2), dtypes=SINGLE, exact=True)
for n in (2, 3):
    op(f"torch.reflection_pad{n}d(x, [1, 2] * {n}), torch.replication_pad{n}d(x, [2, 1] * {n})", x=BY_RANK[n], **ONCE)

# ---- Only ONNX has these

ONNX_ONLY = dict(dtypes=SINGLE, script=False, traced=False)
op("F.interpolate(x, scale_factor=2.0)", onnx="Upsample(x, [1.0, 1, 2, 2])", opset=9, x=IMAGE, **ONNX_ONLY)
op(
    "F.interpolate(x, [3, 4], mode='bilinear', antialias=True)",
    onnx="Resize(x, None, None, [2, 4, 3, 4], mode='linear', antialias=1, exclude_outside=1)",
    x=IMAGE,
    scenes="- masked blind inf nan",  # taps of weight zero differ
    **ONNX_ONLY,
)
op(
    "F.conv1d(F.pad(x, [2, 0]), w, groups=4), x[..., -2:]",
    onnx="CausalConvWithState(x, w, outputs=2)",
    opset=27,
    x=LINE,
    w=W(4, 1, 3),
    **ONNX_ONLY,
)
for name in ("hann", "blackman"):
    op(
        f"torch.{name}_window(9, $periodic) + 1",
        onnx=f"Add({name.capitalize()}Window(9, periodic=int($periodic)), 1.0)",
        periodic=(True, False),
        **ONNX_ONLY,
    )
op("torch.hamming_window(9, True, 25 / 46, 21 / 46)", onnx="HammingWindow(9)", **ONNX_ONLY)
SIGNAL = dict(x=T(2, 12, 1), scenes="plain wide tiny", cancels=True, **ONNX_ONLY)
op("torch.view_as_real(torch.fft.rfft(x[..., 0]))", onnx="DFT(x, onesided=1)", **SIGNAL)
op("torch.view_as_real(torch.fft.rfft(x[..., 0]))", onnx="DFT(x, onesided=1)", **dict(SIGNAL, x=T(2, 521, 1)))
op(
    "torch.view_as_real(torch.stft(x[..., 0], 6, 2, center=False, return_complex=True)).transpose(1, 2)",
    onnx="STFT(x, 2, None, 6, onesided=1)",
    **SIGNAL,
)

# ---- Fractional pooling, and averages of integers

for n, x in [(2, T(2, 3, 9, 7)), (3, T(3, 5, 9, 7))]:
    samples = Among([0, 0.1, 0.37, 0.5, 0.99], 2 if n == 2 else 1, 3, n, grad=False)
    options = f"{[2, 3, 2][-n:]}, $size, return_indices=True, _random_samples=s"
    op(f"F.fractional_max_pool{n}d(x, {options})", size=([3, 4, 1][-n:], 7), x=x, s=samples, dtypes=SINGLE, exact=True)
op("F.avg_pool2d(x, 3, 2, 1, True, $counted)", counted=(False, True), x=T(2, 6, 7), dtypes=(torch.int64,), scenes="plain ties")

# ---- Other spellings

ONCE = dict(dtypes=SINGLE, scenes="plain")
op("torch.conv_tbc(x, w, b, 1)", x=T(7, 2, 3), w=W(3, 3, 4), b=W(4), **ONCE)
op("torch.native_channel_shuffle(x, 2), F.dropout1d(x, 1.0), F.dropout3d(x[None], 0.5, False)", x=T(2, 4, 3), **ONCE)
# PyTorch cannot trace its own checks of this one.
op("F.max_unpool1d(x, i, 2)", x=T(1, 1, 3), i=Permutation(6, 1, 1, 3), traced=False, **ONCE)
