/* Which convolutions run as a chain, and how it is cut into tasks. */
#include "jit/cpu/chain.h"

#include "jit/cpu/dots.h"
#include "support/integers.h"

#include <math.h>

enum {
    MOST_PASSED_NODES = 64, /* in looking back for a producer */
    LEAST_BANDS = 12,
    LEAST_BAND_PIXELS = 28, /* each band reads all the weights again */
    MOST_BAND_LINES = 64,
    LEAST_SLABS = 4,
    WIDE_WINDOW = 7,
};

/* Shares of the second-level cache: for the weights that every band reads, and for the ring of one slab. */
#define WEIGHTS_SHARE 0.4
#define SLAB_SHARE 0.3
#define MOST_OVERLAP 0.2

static bool has_bands(const Convolution *c) {
    return c->spatial == 2 && !c->transposed && dim_is_const(c->groups) &&
           (dim_is(c->groups, 1) || has_narrow_groups(c));
}

static bool is_pointwise(const Convolution *c) {
    for (int i = 0; i < c->spatial; i++)
        if (c->axes[i].window != 1 || c->axes[i].stride != 1) return false;
    return dim_is(c->groups, 1) && !halo_has_width(&c->halo, c->spatial + 2);
}

/* The values that are read by nothing but the elementwise ops on the way to one value, as far as known. */
typedef struct Cone {
    struct {
        const Value *value;
        int uses;
    } reads[3 * MOST_PASSED_NODES + 1];
    int count;
} Cone;

static int *cone_uses(Cone *cone, const Value *value) {
    for (int i = 0; i < cone->count; i++)
        if (cone->reads[i].value == value) return &cone->reads[i].uses;
    return NULL;
}

static void cone_read(Cone *cone, const Value *value) {
    if (!cone_uses(cone, value) && cone->count < COUNT_OF(cone->reads))
        cone->reads[cone->count++].value = value;
    int *uses = cone_uses(cone, value);
    if (uses) ++*uses;
}

/* The contraction of which `value`, which has one reader, is an epilogue; or NULL. */
static const Node *find_producer(const Value *value) {
    Cone cone = {0};
    cone_read(&cone, value);
    const Node *node = value->node;
    for (int passed = 0; node && passed < MOST_PASSED_NODES; passed++, node = node->previous) {
        const int *uses = node_is_step(node) ? NULL : cone_uses(&cone, node->results[0]);
        if (!uses || *uses != node->results[0]->uses ||
            !dims_equal(dims_of(node->results[0]), dims_of(value)))
            continue;
        if (op_is(node->op, OP_CONTRACTION)) return node;
        for (int i = 0; op_is(node->op, OP_ELEMENTWISE) && i < node->input_count; i++)
            cone_read(&cone, node->inputs[i]);
    }
    return NULL;
}

/* A product follows a narrow convolution, or the other way round. Two products have enough arithmetic each to
 * hide their memory. */
static bool may_follow(const Convolution *c, const Node *producer) {
    Contraction contraction = contraction_of(c->l, producer);
    contraction_take_dots(&contraction);
    Convolution earlier;
    Choice choice;
    if (!convolution_describe(&earlier, &contraction) || !has_bands(&earlier)) return false;
    const Template *chosen = choose_template(&contraction, &choice);
    if (has_narrow_groups(c)) return chosen == &direct_template;
    return chosen == &narrow_groups_template && is_pointwise(c);
}

/* Whether the input would have to be copied to lie channels last with its border. */
static bool needs_copy(const Convolution *c) {
    const Node *node = c->input->node;
    if (!halo_has_width(&c->halo, 4)) return !is_contiguous_axis(c->l, c->input, 1);
    return !node || node_is_step(node) || is_view(node) ||
           !order_equal(lowered(c->l, c->input)->order, order_channels_last(4), c->contraction->left_shape);
}

/* Pixels of many channels lie in few sets of the cache, so a wide window does better with a compact copy. */
static bool has_wide_window(const Convolution *c) {
    return has_narrow_groups(c) && c->axes[0].window >= WIDE_WINDOW &&
           c->axes[0].window * c->axes[1].window >= WIDE_WINDOW * WIDE_WINDOW;
}

static bool may_have_ring(const Convolution *c) {
    const ConvolutionAxis *a = &c->axes[0];
    Dims shape = c->contraction->left_shape;
    return (a->window - 1) * a->dilation + 1 >= a->stride && !lowered(c->l, c->input)->constant &&
           program_knows_early(c->l->program, shape.at[3]);
}

/* `ends` says whether the convolution is the last of its chain. */
static bool stages_input(const Convolution *c, const Block *block, bool ends, const Node **producer) {
    const Value *input = c->input;
    *producer = NULL;
    if (!may_have_ring(c)) return false;
    bool is_private = input->node && input->uses == 1 && input->node->parent == block;
    const Node *found = is_private ? find_producer(input) : NULL;
    if (found && (ends || has_narrow_groups(c)) && may_follow(c, found)) *producer = found;
    if (*producer || needs_copy(c) || has_wide_window(c)) return true;
    /* Such an input would take a kernel of its own. */
    return is_private && !found && op_is(input->node->op, OP_ELEMENTWISE) &&
           !lowered(c->l, input)->after_reduction;
}

bool chain_stages_input(const Convolution *c, const Fused *fused, const Chain *chain, const Node **producer) {
    /* Each slab of a product reads all of the input. */
    return (chain->slabs == 1 || has_narrow_groups(c)) &&
           stages_input(c, fused->block, !fused->band, producer);
}

/* What a chain of whole bands would hold. */
typedef struct Links {
    int stages;
    double weight_bytes;
    double overlap; /* the share of a stage's lines that a thread computes again to start on a band */
} Links;

static void follow_links(const Convolution *c, const Block *block, Links *links) {
    const Node *producer;
    const ConvolutionAxis *a = &c->axes[0];
    links->weight_bytes +=
        (double)type_static_count(&c->weight->type) * (double)tj_dtype_size(dtype_of(c->weight));
    if (!stages_input(c, block, links->stages == 0, &producer)) return;
    links->stages++;
    double lines = typical_size(c->images) * typical_size(c->contraction->left_shape.at[2]);
    links->overlap += (double)((a->window - 1) * a->dilation + 1 - a->stride) / lines;
    if (!producer) return;
    Contraction contraction = contraction_of(c->l, producer);
    contraction_take_dots(&contraction);
    Convolution earlier;
    if (convolution_describe(&earlier, &contraction)) follow_links(&earlier, block, links);
}

/* A band of at least `least` lines; if possible, one that divides them all. */
static int64_t choose_band_lines(Dim lines, double least) {
    int64_t wanted = (int64_t)fmin(MOST_BAND_LINES, ceil(least));
    if (!dim_is_const(lines)) return wanted;
    for (int64_t size = wanted; size < 2 * wanted; size++)
        if (lines.constant % size == 0) return size;
    return min_int(wanted, lines.constant);
}

static void cut_lines(const Convolution *c, int64_t band_lines, bool overlaps, Chain *chain) {
    chain->band_lines = band_lines;
    chain->bands = dim_ceil_div(c->l->arena, c->axes[0].outputs, dim_const(band_lines));
    chain->rolls = overlaps && !dim_is(chain->bands, 1);
}

/* Slabs of whole vectors that suit a product's tiles, or 1. A wide window takes the narrowest. */
static int64_t count_slabs(const Convolution *c) {
    static const int for_products[] = {6, 4, 2, 3};
    int64_t lanes = convolution_lanes(c), groups = c->groups.constant;
    int64_t groups_a_vector = dim_is(c->channels, 1) && dim_is(c->filters, 1) ? lanes : 1;
    for (int i = 0; i < COUNT_OF(for_products); i++) {
        int64_t each = groups_a_vector * (has_wide_window(c) ? 1 : for_products[i]);
        if (groups % each == 0 && groups / each >= LEAST_SLABS && groups / each % 2 == 0)
            return groups / each;
    }
    return 1;
}

/* A small image has too few lines to share among threads, and its weights are too many to read for each. */
static bool plan_slabs(const Convolution *c, const Links *links, Chain *chain) {
    if (!has_narrow_groups(c)) return false;
    chain->slabs = count_slabs(c);
    Dims shape = c->contraction->left_shape;
    double line_bytes = typical_size(shape.at[3]) * typical_size(shape.at[1]) / (double)chain->slabs *
                        (double)tj_dtype_size(dtype_of(c->input)) * (double)c->axes[0].stride;
    double fitting = SLAB_SHARE * (double)machine_of(c->l->target)->level2_bytes / line_bytes;
    Cut cut = cut_axis(c->axes[0].outputs, (int)fmax(1, fmin(MOST_BAND_LINES, fitting)), 1, true);
    cut_lines(c, cut.copies, links->overlap > 0, chain);
    return chain->slabs > 1;
}

static bool plan_whole_bands(const Convolution *c, const Links *links, Chain *chain) {
    chain->slabs = 1;
    cut_lines(c, choose_band_lines(c->axes[0].outputs, LEAST_BAND_PIXELS / typical_size(c->axes[1].outputs)),
              links->overlap > 0, chain);
    return links->overlap <= MOST_OVERLAP &&
           links->weight_bytes <= WEIGHTS_SHARE * (double)machine_of(c->l->target)->level2_bytes &&
           typical_size(chain->images) * typical_size(chain->bands) >= LEAST_BANDS;
}

bool chain_plan(const Convolution *c, const Fused *fused, Chain *chain) {
    /* Only a step of one kernel is moved ahead of the first call. */
    if (!has_bands(c) || fused->constant) return false;
    Links links = {0};
    follow_links(c, fused->block, &links);
    *chain = (Chain){.images = c->images};
    if (links.stages == 0) return false;
    if (has_wide_window(c) && plan_slabs(c, &links, chain)) return true;
    return plan_whole_bands(c, &links, chain) || plan_slabs(c, &links, chain);
}
