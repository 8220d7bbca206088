/* Recognising a narrow weight among the primitives that widen it, packing it, and reading its panels. */
#include "jit/cpu/narrow_weight.h"

#include "ir/build.h"
#include "jit/cpu/element_sources.h"
#include "support/integers.h"

#include <limits.h>

enum {
    LEAST_ELEMENTS = 1 << 14, /* a smaller matrix stays in the cache, however wide */
    LEAST_FILTER_ELEMENTS = 1 << 16,
    FEW_VECTORS = 4, /* across a panel */
    MANY_VECTORS = 6,
    MANY_PANELS = 64,
    LONGEST_BLOCK = 128,
    LEAST_BLOCK = 16,
    NIBBLE = 4,
    WORD = 32,
    WORD_BYTES = WORD / CHAR_BIT,
    BYTES_AHEAD = 2048,
    MARGIN_WORDS = CACHE_LINE / WORD_BYTES, /* around the panels of nibbles, whose loads are displaced */
};

#define NIBBLES_SIGNS 0x88888888U
#define LOW_NIBBLES 0x0f0f0f0fU
#define TOP_NIBBLE 0xf0000000U

/* ---- Recognising */

static Element beneath_widening(Lowering *l, Element element) {
    const Node *cast = made_by(element.value, OP_CAST);
    return cast && dtype_bits(dtype_of(cast->inputs[0])) == 16 &&
                   dtype_is(dtype_of(cast->inputs[0]), DTYPE_FLOAT)
               ? element_source(l, &element, 0)
               : element;
}

static bool is_number(const Value *value, double wanted) {
    double number;
    return value_as_number(value, &number) && number == wanted;
}

/* What one element of the weight is made of. A part that is absent has no value. */
typedef struct Parts {
    Element code, zero, scale;
    int bits;
    bool is_biased; /* half of the codes' range is subtracted, and they are packed as signed */
} Parts;

static int code_bits(const Value *codes) {
    tj_dtype dtype = dtype_of(codes);
    const Node *mask = made_by(codes, OP_AND);
    if (dtype == TJ_FLOAT16 || dtype == TJ_BFLOAT16) return 16;
    if (dtype != TJ_UINT8 && dtype != TJ_INT8) return 0;
    double kept;
    for (int i = 0; mask && dtype == TJ_UINT8 && i < 2; i++)
        if (value_as_number(mask->inputs[i], &kept) && kept < 1 << NIBBLE) return NIBBLE;
    return 8;
}

/* Matches (cast(code) - bias) - zero, where either subtraction may be absent. */
static bool find_codes(Lowering *l, Element element, Parts *parts) {
    Element subtracted[2];
    int count = 0;
    for (; count < COUNT_OF(subtracted) && made_by(element.value, OP_SUB); count++) {
        subtracted[count] = element_source(l, &element, 1);
        element = element_source(l, &element, 0);
    }
    if (!made_by(element.value, OP_CAST)) return false;
    *parts = (Parts){.code = element_source(l, &element, 0)};
    parts->bits = code_bits(parts->code.value);
    if (!parts->bits) return false;
    parts->is_biased = count > 0 && dtype_of(parts->code.value) == TJ_UINT8 &&
                       is_number(subtracted[count - 1].value, 1 << (parts->bits - 1));
    count -= parts->is_biased;
    if (count == 1) parts->zero = subtracted[0];
    return count <= 1;
}

static Element element_at(const NarrowWeight *weight, Dim depth, Dim column) {
    Element element = {weight->value};
    int rank = rank_of(weight->value);
    if (weight->is_filters) {
        element.index[0] = column;
        index_unflatten(weight->l->arena, depth, (Dims){weight->value->type.dims + 1, rank - 1},
                        element.index + 1);
    } else {
        element.index[rank - 2] = depth;
        element.index[rank - 1] = column;
    }
    return element;
}

static bool take_apart(const NarrowWeight *weight, Dim depth, Dim column, Parts *parts) {
    Lowering *l = weight->l;
    Element element = element_beneath_views(l, element_at(weight, depth, column));
    if (!made_by(element.value, OP_MUL)) return find_codes(l, element, parts);
    for (int side = 0; side < 2; side++) {
        if (!find_codes(l, element_source(l, &element, side), parts) || parts->bits > 8) continue;
        parts->scale = beneath_widening(l, element_source(l, &element, 1 - side));
        return true;
    }
    return false;
}

static bool has_blocks_of(const NarrowWeight *weight, int64_t block, Parts *parts) {
    Lowering *l = weight->l;
    Kernel *k = kernel_new(l->arena);
    if (!k) return false;
    Dim within = nest_add(k, &k->nest, AXIS_LOOP, dim_const(min_int(block, weight->depth)));
    Dim which = nest_add(k, &k->nest, AXIS_LOOP, dim_const(ceil_div(weight->depth, block)));
    Dim column = nest_add(k, &k->nest, AXIS_LOOP, weight->columns.extent);
    return take_apart(weight, dim_add(l->arena, dim_scale(l->arena, which, block), within), column, parts) &&
           !element_varies_along(l, k, &parts->zero, index_depends(k, within)) &&
           !element_varies_along(l, k, &parts->scale, index_depends(k, within));
}

/* More sizes of tile divide a wide panel. But the last one repeats the columns by which it would hang over.
 */
static bool suits_wide_panels(const NarrowWeight *weight) {
    int64_t width = (int64_t)MANY_VECTORS * weight->columns.lanes, columns = weight->columns.extent.constant;
    return columns % width == 0 || columns > MANY_PANELS * width;
}

bool narrow_weight_find(Lowering *l, const Node *product, NarrowWeight *weight) {
    const Value *right = product->inputs[1];
    bool is_filters = product->op == OP_CONV;
    if (!lowered(l, right)->constant || dtype_of(right) != TJ_FLOAT32 || !type_is_static(type_of(right)))
        return false;
    int lanes = machine_lanes(machine_of(l->target), TJ_FLOAT32);
    int64_t columns = dim_of(right, is_filters ? 0 : -1).constant, count = type_static_count(type_of(right));
    if (count < (is_filters ? LEAST_FILTER_ELEMENTS : LEAST_ELEMENTS) || columns < FEW_VECTORS * lanes ||
        (!is_filters && count != dim_of(right, -2).constant * columns))
        return false;
    *weight = (NarrowWeight){l, right, is_filters, count / columns,
                             .columns = {dim_const(columns), FEW_VECTORS, lanes}};
    for (weight->block = LONGEST_BLOCK; weight->block >= LEAST_BLOCK; weight->block /= 2) {
        Parts parts;
        if (!has_blocks_of(weight, weight->block, &parts)) continue;
        weight->bits = parts.bits;
        weight->is_biased = parts.is_biased;
        if (parts.bits == 16 && !parts.zero.value) weight->half = dtype_of(parts.code.value);
        if (suits_wide_panels(weight)) weight->columns.copies = MANY_VECTORS;
        return true;
    }
    return false;
}

/* ---- The layout. A panel has a line of codes for each step of the depth, or of words for each group; and a
 * line of scales and one of zero points for each block. */

static int64_t panel_width(const NarrowWeight *weight) {
    return (int64_t)weight->columns.copies * weight->columns.lanes;
}

static int64_t lines_in_group(const NarrowWeight *weight) {
    return weight->bits == NIBBLE ? 1 : NARROW_GROUP;
}

static int64_t code_lines(const NarrowWeight *weight) {
    return ceil_div(weight->depth, NARROW_GROUP) * lines_in_group(weight);
}

static int64_t count_blocks(const NarrowWeight *weight) {
    return ceil_div(weight->depth, weight->block);
}

static int64_t code_margin(const NarrowWeight *weight) {
    return weight->bits == NIBBLE ? MARGIN_WORDS : 0;
}

GemmUpcoming narrow_panel(const NarrowWeight *weight, Dim panel) {
    Arena *arena = weight->l->arena;
    int64_t size = code_lines(weight) * panel_width(weight);
    return (GemmUpcoming){weight->codes,
                          dim_offset(arena, dim_scale(arena, panel, size), code_margin(weight)), size};
}

static Dim line_address(const NarrowWeight *weight, int64_t lines, Dim panel, Dim line, Dim column) {
    Arena *arena = weight->l->arena;
    return dim_add(
        arena, dim_scale(arena, dim_add(arena, dim_scale(arena, panel, lines), line), panel_width(weight)),
        column);
}

/* ---- Packing */

/* A kernel that fills each line of each panel. */
typedef struct Packer {
    Site site;
    Buffer *buffer;
    Dim line, column, address;
} Packer;

static bool open_packer(const NarrowWeight *weight, Fused *owner, tj_dtype dtype, int64_t lines,
                        int64_t margin, Packer *p) {
    Lowering *l = weight->l;
    Dims shape = DIMS(cut_tiles(l->arena, weight->columns), dim_const(lines), dim_const(panel_width(weight)));
    p->buffer = lower_new_buffer(l, dtype, dim_offset(l->arena, dim_product(l->arena, shape), 2 * margin));
    Fused *fused = add_packer(l, owner, weight->value, p->buffer);
    if (!fused) return false;
    Dim index[3];
    p->site = fused_span(fused, shape, order_row_major(shape.count), index);
    p->line = index[1];
    p->column = cut_place(l->arena, weight->columns, index[0], dim_const(0), index[2]);
    p->address = dim_offset(l->arena, line_address(weight, lines, index[0], index[1], index[2]), margin);
    return true;
}

/* What hangs over the end of the depth repeats its last step, and is never multiplied. */
static Parts parts_at(const NarrowWeight *weight, Dim depth, Dim column) {
    Parts parts = {0};
    if (weight->depth % NARROW_GROUP) depth = dim_min(weight->l->arena, depth, dim_const(weight->depth - 1));
    take_apart(weight, depth, column, &parts);
    return parts;
}

static Expr *read_code(const NarrowWeight *weight, const Packer *p, Dim depth) {
    Parts parts = parts_at(weight, depth, p->column);
    Expr *code = lower_read(weight->l, p->site, parts.code.value, parts.code.index);
    return weight->is_biased && weight->bits == 8 ? expr_with(p->site.fused->k, OP_XOR, code, 1 << 7) : code;
}

/* The low nibbles of its bytes are the first four steps. */
static Expr *read_word(const NarrowWeight *weight, Packer *p) {
    Kernel *k = p->site.fused->k;
    Nest group = {0};
    Dim step = nest_add(k, &group, AXIS_LOOP, dim_const(NARROW_GROUP));
    p->site.open |= nest_set(&group);
    Expr *code = read_code(weight, p, dim_add(k->arena, dim_scale(k->arena, p->line, NARROW_GROUP), step));
    Dim byte = dim_mod(k->arena, step, dim_const(WORD_BYTES)),
        half = dim_div(k->arena, step, dim_const(WORD_BYTES));
    Dim low_bit = dim_add(k->arena, dim_scale(k->arena, byte, CHAR_BIT), dim_scale(k->arena, half, NIBBLE));
    Expr *offset = expr_cast(k, expr_index(k, low_bit), TJ_UINT32);
    Expr *word =
        expr_reduce(k, OP_ADD, &group, expr_binary(k, OP_SHIFT_LEFT, expr_cast(k, code, TJ_UINT32), offset));
    return weight->is_biased && !weight->is_for_dots ? expr_with(k, OP_XOR, word, NIBBLES_SIGNS) : word;
}

static Buffer *pack_codes(const NarrowWeight *weight, Fused *owner, const Parts *parts) {
    tj_dtype dtype = parts->is_biased ? TJ_INT8 : dtype_of(parts->code.value);
    if (weight->bits == NIBBLE) dtype = TJ_UINT32;
    Packer p;
    if (!open_packer(weight, owner, dtype, code_lines(weight), code_margin(weight), &p)) return NULL;
    Kernel *k = p.site.fused->k;
    Expr *packed = weight->bits == NIBBLE ? read_word(weight, &p) : read_code(weight, &p, p.line);
    kernel_store(k, p.buffer, p.address, expr_bitcast(k, packed, dtype), NULL);
    return p.buffer;
}

static const Element *zero_of(const Parts *parts) {
    return &parts->zero;
}

static const Element *scale_of(const Parts *parts) {
    return &parts->scale;
}

static Buffer *pack_parameter(const NarrowWeight *weight, Fused *owner, const Parts *any,
                              const Element *(*parameter_of)(const Parts *)) {
    const Value *value = parameter_of(any)->value;
    Packer p;
    if (!value || !open_packer(weight, owner, dtype_of(value), count_blocks(weight), 0, &p)) return NULL;
    Parts parts = parts_at(weight, dim_scale(weight->l->arena, p.line, weight->block), p.column);
    kernel_store(p.site.fused->k, p.buffer, p.address,
                 lower_read(weight->l, p.site, value, parameter_of(&parts)->index), NULL);
    return p.buffer;
}

bool narrow_weight_pack(NarrowWeight *weight, Fused *owner) {
    Parts parts = parts_at(weight, dim_const(0), dim_const(0));
    weight->codes = pack_codes(weight, owner, &parts);
    weight->zeros = pack_parameter(weight, owner, &parts, zero_of);
    weight->scales = pack_parameter(weight, owner, &parts, scale_of);
    return !env_failed(weight->l->env);
}

/* ---- Reading */

Dim narrow_span_depth(const NarrowWeight *weight, Kernel *k, Nest *blocks, Nest *within, NarrowPlace *at) {
    Arena *arena = k->arena;
    int64_t groups = ceil_div(weight->depth, NARROW_GROUP), in_block = weight->block / NARROW_GROUP;
    at->block = nest_add(k, blocks, AXIS_LOOP, dim_const(count_blocks(weight)));
    Dim first = dim_scale(arena, at->block, in_block), most = dim_const(min_int(in_block, groups));
    at->group =
        nest_add_limited(k, within, most, dim_min(arena, most, dim_sub(arena, dim_const(groups), first)));
    at->step = nest_add(k, within, AXIS_UNROLLED, dim_const(NARROW_GROUP));
    return dim_add(arena, dim_scale(arena, dim_add(arena, first, at->group), NARROW_GROUP), at->step);
}

/* Panels are read from end to end, one after another, and a core's own prefetcher does not keep up with a
 * single stream. */
static Expr *hint_ahead(Kernel *k, Buffer *buffer, Dim start, int64_t count, Expr *value) {
    int64_t size = (int64_t)tj_dtype_size(buffer->dtype);
    for (int64_t byte = 0; byte < count * size; byte += CACHE_LINE)
        value = expr_prefetch(k, buffer, dim_offset(k->arena, start, (BYTES_AHEAD + byte) / size),
                              NEAR_LEVEL1, value);
    return value;
}

static Expr *read_parameter(const NarrowWeight *weight, Kernel *k, const NarrowPlace *at, Buffer *buffer) {
    Dim line = line_address(weight, count_blocks(weight), at->panel, at->block, dim_const(0));
    Expr *parameter = expr_load(k, buffer, dim_add(k->arena, line, at->column), NULL);
    return expr_cast(k, hint_ahead(k, buffer, line, panel_width(weight), parameter), TJ_FLOAT32);
}

/* A displaced load brings a nibble to one end of its word, where a single instruction clears the rest. A
 * signed one is left at the top if it may be magnified. */
static Expr *load_nibble(const NarrowWeight *weight, Kernel *k, Dim address, int step, bool is_magnified) {
    bool is_at_top = step >= WORD_BYTES;
    int byte = step % WORD_BYTES;
    Expr *word = expr_displaced_load(k, weight->codes, address, is_at_top ? byte + 1 - WORD_BYTES : byte);
    if (!weight->is_biased)
        return expr_bitcast(k,
                            is_at_top ? expr_with(k, OP_SHIFT_RIGHT, word, WORD - NIBBLE)
                                      : expr_with(k, OP_AND, word, (1 << NIBBLE) - 1),
                            TJ_INT32);
    if (!is_at_top)
        word = expr_with(k, OP_SHIFT_LEFT, word, WORD - NIBBLE);
    else if (is_magnified)
        word = expr_with(k, OP_AND, word, TOP_NIBBLE);
    word = expr_bitcast(k, word, TJ_INT32);
    return is_magnified ? word : expr_with(k, OP_SHIFT_RIGHT, word, WORD - NIBBLE);
}

static Expr *load_code(const NarrowWeight *weight, Kernel *k, Dim address, Dim step, bool is_magnified) {
    if (weight->bits != NIBBLE)
        return expr_load(k, weight->codes,
                         dim_add(k->arena, address, dim_scale(k->arena, step, panel_width(weight))), NULL);
    Expr *nibbles[NARROW_GROUP];
    for (int i = 0; i < NARROW_GROUP; i++)
        nibbles[i] = load_nibble(weight, k, address, i, is_magnified);
    return expr_choose(k, step, nibbles, NARROW_GROUP);
}

static Dim group_address(const NarrowWeight *weight, const NarrowPlace *at) {
    Arena *arena = weight->l->arena;
    Dim group = dim_add(arena, dim_scale(arena, at->block, weight->block / NARROW_GROUP), at->group);
    return line_address(weight, code_lines(weight), at->panel,
                        dim_scale(arena, group, lines_in_group(weight)), dim_const(code_margin(weight)));
}

static Expr *read_unscaled(const NarrowWeight *weight, Kernel *k, const NarrowPlace *at, bool is_magnified) {
    Dim start = group_address(weight, at);
    Expr *code =
        hint_ahead(k, weight->codes, start, lines_in_group(weight) * panel_width(weight),
                   load_code(weight, k, dim_add(k->arena, start, at->column), at->step, is_magnified));
    if (weight->bits == 8) code = expr_cast(k, code, TJ_INT32);
    Expr *number = expr_cast(k, code, TJ_FLOAT32);
    return weight->zeros ? expr_binary(k, OP_SUB, number, read_parameter(weight, k, at, weight->zeros))
                         : number;
}

Expr *narrow_scaled(const NarrowWeight *weight, Kernel *k, const NarrowPlace *at, Expr *x) {
    return weight->scales ? expr_binary(k, OP_MUL, x, read_parameter(weight, k, at, weight->scales)) : x;
}

Expr *narrow_element(const NarrowWeight *weight, Kernel *k, const NarrowPlace *at) {
    return narrow_scaled(weight, k, at, read_unscaled(weight, k, at, false));
}

static bool has_magnified_factors(const NarrowWeight *weight) {
    return weight->bits == NIBBLE && weight->is_biased && weight->scales && !weight->zeros;
}

Expr *narrow_factor(const NarrowWeight *weight, Kernel *k, const NarrowPlace *at) {
    return read_unscaled(weight, k, at, has_magnified_factors(weight));
}

Expr *narrow_scale_sum(const NarrowWeight *weight, Kernel *k, const NarrowPlace *at, Expr *sum) {
    if (has_magnified_factors(weight)) sum = expr_with(k, OP_MUL, sum, 1.0 / (1 << (WORD - NIBBLE)));
    return narrow_scaled(weight, k, at, sum);
}

Expr *narrow_nibbles(const NarrowWeight *weight, Kernel *k, const NarrowPlace *at) {
    Dim start = group_address(weight, at);
    Expr *word = hint_ahead(k, weight->codes, start, panel_width(weight),
                            expr_load(k, weight->codes, dim_add(k->arena, start, at->column), NULL));
    Expr *halves[] = {word, expr_with(k, OP_SHIFT_RIGHT, word, NIBBLE)};
    Expr *half = expr_choose(k, dim_div(k->arena, at->step, dim_const(WORD_BYTES)), halves, COUNT_OF(halves));
    return expr_bitcast(k, expr_with(k, OP_AND, half, LOW_NIBBLES), TJ_INT32);
}

Expr *narrow_nibbles_zero(const NarrowWeight *weight, Kernel *k, const NarrowPlace *at) {
    Expr *bias = expr_number(k, TJ_FLOAT32, weight->is_biased ? 1 << (NIBBLE - 1) : 0);
    if (!weight->zeros) return bias;
    Expr *zero = read_parameter(weight, k, at, weight->zeros);
    return weight->is_biased ? expr_binary(k, OP_ADD, zero, bias) : zero;
}
