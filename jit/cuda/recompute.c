/* The gradient of attention in half precision, without storing its scores. The graph spells it as matmuls
 * whose left operand is an elementwise function of one or two *dots*, which are the wide products of queries
 * and keys and of gradients and values, and of *statistics*, which reduce such a function along each row.
 * Each of those matmuls and statistics becomes a kernel that computes the dots again. Nothing then asks for
 * the values in between, so they get no kernels. */
#include "jit/cuda/schedule.h"
#include "jit/lower/contraction.h"
#include "jit/lower/operands.h"

enum { MOST_VISITS = 400, LEAST_EXTENT = 8 };

/* ---- What a value is made of */

static bool is_half(const Value *value) {
    return dtype_widened(dtype_of(value)) != dtype_of(value);
}

static bool fits_a_panel(Dim extent) {
    return dim_is_const(extent) && extent.constant >= LEAST_EXTENT && extent.constant <= WIDEST_PANEL;
}

static bool is_dot(const Value *value) {
    return made_by(value, OP_MATMUL) && dtype_of(value) == TJ_FLOAT32 && is_half(value->node->inputs[0]);
}

static bool is_row_reduction(const Node *node) {
    return (node->op == OP_REDUCE_SUM || node->op == OP_REDUCE_MAX) && node->attrs->keep_dims &&
           node->attrs->axes.count == 1 && node->attrs->axes.at[0] == rank_of(node->inputs[0]) - 1;
}

static bool is_plain_arithmetic(const Node *node) {
    if (!op_is(node->op, OP_ELEMENTWISE) || node->op == OP_BITCAST || is_half(node->results[0])) return false;
    return dtype_of(node->results[0]) == TJ_FLOAT32 || dtype_of(node->results[0]) == TJ_BOOL;
}

static bool exchanges_last_axes(const Node *node) {
    int rank = rank_of(node->results[0]);
    for (int axis = 0; node->op == OP_TRANSPOSE && axis < rank - 2; axis++)
        if (node->attrs->axes.at[axis] != axis) return false;
    return node->op == OP_TRANSPOSE && rank >= 2 && node->attrs->axes.at[rank - 1] == rank - 2;
}

typedef enum Origins { FROM_NO_DOT = 0, FROM_STATISTICS = 1, FROM_DOTS = 2 } Origins;

/* Of one kernel's scores. */
typedef struct Survey {
    const Block *block;
    const Value *dots[MOST_PAIRINGS];
    int dot_count, *visits;
    bool is_unfit;
} Survey;

static int origins_of(Survey *survey, const Value *value);

static void note_dot(Survey *survey, const Value *dot) {
    for (int i = 0; i < survey->dot_count; i++)
        if (survey->dots[i] == dot) return;
    const Value *first = survey->dot_count ? survey->dots[0] : dot;
    survey->is_unfit |= survey->dot_count == MOST_PAIRINGS ||
                        !fits_a_panel(dim_of(dot->node->inputs[0], -1)) ||
                        !dims_equal(dims_of(dot), dims_of(first)) ||
                        dtype_of(dot->node->inputs[0]) != dtype_of(first->node->inputs[0]);
    if (!survey->is_unfit) survey->dots[survey->dot_count++] = dot;
}

/* Whether a kernel can compute these scores, with a dot for each of them. */
static bool has_fit_dots(Survey *survey, const Value *scores) {
    return (origins_of(survey, scores) & FROM_DOTS) && !survey->is_unfit &&
           dims_equal(dims_of(scores), dims_of(survey->dots[0]));
}

static int origins_of(Survey *survey, const Value *value) {
    const Node *node = value->node;
    if (!node || node->parent != survey->block || survey->is_unfit) return FROM_NO_DOT;
    survey->is_unfit = ++*survey->visits > MOST_VISITS;
    if (is_dot(value)) {
        note_dot(survey, value);
        return FROM_DOTS;
    }
    if (is_row_reduction(node)) {
        Survey own = {survey->block, .visits = survey->visits};
        return has_fit_dots(&own, node->inputs[0]) ? FROM_STATISTICS : FROM_NO_DOT;
    }
    int origins = FROM_NO_DOT;
    for (int i = 0; is_plain_arithmetic(node) && i < node->input_count; i++)
        origins |= origins_of(survey, node->inputs[i]);
    return origins;
}

static int origins_in(const Block *block, const Value *value) {
    return origins_of(&(Survey){block, .visits = &(int){0}}, value);
}

/* ---- Scores as expressions */

typedef struct Scorer {
    Lowering *l;
    Fused *fused;
    const Block *block;
    Map known; /* by value, since a kernel reads each at one place */
} Scorer;

static Expr *score_element(Scorer *s, const Value *value, const Dim *index);

/* As float32, with the elements along `axis` next to each other. */
static Expr *read_panel(Scorer *s, const Value *value, int axis, const Dim *index) {
    int rank = rank_of(value);
    Order order = order_row_major(rank);
    order.axes[axis] = rank - 1;
    order.axes[rank - 1] = axis;
    Operand operand = operand_laid_out(s->l, s->fused, value, order, NULL);
    return expr_cast(s->fused->k, operand_read(s->l, s->fused, &operand, index, NULL), TJ_FLOAT32);
}

static Expr *dot_element(Scorer *s, const Node *node, const Dim *index) {
    Kernel *k = s->fused->k;
    Contraction c = contraction_of(s->l, node);
    Term term = contraction_term(&c, k, index);
    Expr *left = read_panel(s, c.left, rank_of(c.left) - 1, term.left);
    Expr *right = read_panel(s, c.right, rank_of(c.right) - 2, term.right);
    return expr_reduce(k, OP_ADD, &term.nest, expr_binary(k, OP_MUL, left, right));
}

static void plan_fold(Scorer *s, Fold fold) {
    Schedule schedule = {SCHEDULE_ATTENTION, .tensor_cores = true, .attention.fold = fold};
    s->fused->k->plan = arena_copy(s->l->arena, &schedule, 1, sizeof schedule);
    s->fused->has_contraction = true;
}

/* Its kernel stands at its node, and serves all that read it. */
static const Storage *stored_statistic(Lowering *l, const Value *value) {
    const Storage *known = map_get_pointer(&l->recomputed, value);
    if (known) return known;
    const Node *node = value->node;
    Storage storage = storage_new_row_major(l, value);
    Scorer s = {l, fused_new(l, node, node->parent, "attention"), node->parent};
    Storage *kept = arena_copy(l->arena, &storage, 1, sizeof storage);
    if (env_failed(l->env) || !map_put_pointer(l->arena, &l->recomputed, value, kept)) return NULL;
    Kernel *k = s.fused->k;
    Dims shape = lowered_shape(l, value), scores = lowered_shape(l, node->inputs[0]);
    Dim index[TJ_MAX_RANK];
    fused_span(s.fused, shape, order_row_major(shape.count), index);
    Dim address = storage_address(l->arena, &storage, (Dims){index, shape.count});
    Nest steps = {0};
    index[shape.count - 1] = nest_add(k, &steps, AXIS_LOOP, scores.at[shape.count - 1]);
    kernel_store(k, storage.buffer, address,
                 expr_reduce(k, reduction_op(node), &steps, score_element(&s, node->inputs[0], index)), NULL);
    plan_fold(&s, FOLD_ROW);
    VEC_PUSH(l->arena, &s.fused->nodes, node);
    fused_place(l, s.fused);
    return kept;
}

static Expr *arithmetic_element(Scorer *s, const Node *node, const Dim *index) {
    Kernel *k = s->fused->k;
    const Value *result = node->results[0];
    Expr *x[3] = {0};
    for (int i = 0; i < node->input_count; i++) {
        Dim source[TJ_MAX_RANK];
        broadcast_source(lowered_shape(s->l, node->inputs[i]), (Dims){index, rank_of(result)}, source);
        x[i] =
            expr_cast(k, score_element(s, node->inputs[i], source), dtype_widened(dtype_of(node->inputs[i])));
    }
    if (node->op == OP_CAST) return expr_cast(k, x[0], dtype_of(result));
    if (node->op == OP_SELECT) return expr_select(k, x[0], x[1], x[2]);
    return node->input_count == 1 ? expr_unary(k, node->op, x[0]) : expr_binary(k, node->op, x[0], x[1]);
}

/* Such as the comparison of positions that makes a causal mask. */
static bool is_outer_arithmetic(const Scorer *s, const Node *node) {
    if (!node || node->parent != s->block || !is_plain_arithmetic(node)) return false;
    for (int i = 0; i < node->input_count; i++)
        if (dims_equal(dims_of(node->inputs[i]), dims_of(node->results[0]))) return false;
    return true;
}

static Expr *new_score_element(Scorer *s, const Value *value, const Dim *index) {
    Lowering *l = s->l;
    const Node *node = value->node;
    if (origins_in(s->block, value) == FROM_NO_DOT && !is_outer_arithmetic(s, node))
        return lower_read(l, (Site){.fused = s->fused, .reuse = REUSE_HOT_LOOP, .regenerates = true}, value,
                          index);
    if (is_dot(value)) return dot_element(s, node, index);
    if (!is_row_reduction(node)) return arithmetic_element(s, node, index);
    const Storage *statistic = stored_statistic(l, value);
    if (!statistic) return NULL;
    return expr_load(s->fused->k, statistic->buffer,
                     storage_address(l->arena, statistic, (Dims){index, rank_of(value)}), NULL);
}

static Expr *score_element(Scorer *s, const Value *value, const Dim *index) {
    Expr *element = map_get_pointer(&s->known, value);
    if (element || env_failed(s->l->env)) return element;
    element = new_score_element(s, value, index);
    return map_put_pointer(s->l->arena, &s->known, value, element) ? element : NULL;
}

static const Value *scores_of(const Node *matmul) {
    const Value *left = matmul->inputs[0];
    return left->node && exchanges_last_axes(left->node) ? left->node->inputs[0] : left;
}

bool cuda_recomputes(const Node *matmul) {
    if (matmul->op != OP_MATMUL) return false;
    const Value *scores = scores_of(matmul), *right = matmul->inputs[1];
    Survey survey = {matmul->parent, .visits = &(int){0}};
    return made_by(right, OP_CAST) && fits_a_panel(dim_of(right, -1)) &&
           dim_interval(dim_of(scores, -1)).high >= LEAST_EXTENT &&
           dim_interval(dim_of(scores, -2)).high >= LEAST_EXTENT && has_fit_dots(&survey, scores) &&
           dtype_of(right->node->inputs[0]) == dtype_of(survey.dots[0]->node->inputs[0]);
}

Expr *sum_recomputed_scores(Lowering *l, const Access *access, const Node *matmul) {
    const Value *left = matmul->inputs[0], *scores = scores_of(matmul),
                *values = matmul->inputs[1]->node->inputs[0];
    bool is_transposed = scores != left;
    Scorer s = {l, access->site.fused, matmul->parent};
    Kernel *k = s.fused->k;
    Contraction c = contraction_of(l, matmul);
    Term term = contraction_term(&c, k, access->index);
    Dim index[TJ_MAX_RANK];
    if (is_transposed) view_source(l, left->node, term.left, index);
    Expr *score = score_element(&s, scores, is_transposed ? index : term.left);
    Expr *value = read_panel(&s, values, rank_of(values) - 1, term.right);
    plan_fold(&s, FOLD_PRODUCT);
    return expr_reduce(k, OP_ADD, &term.nest, expr_binary(k, OP_MUL, score, value));
}
