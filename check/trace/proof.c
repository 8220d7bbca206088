/* Collecting the values that a candidate stores, and running the interpreter from one to the next. */
#include "check/trace/proof.h"

#include "check/trace/bounds.h"
#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "runtime/compare.h"
#include "support/integers.h"

#include <math.h>
#include <string.h>

/* A long loop stores values without end. Past this, the rest of it counts as one kernel. */
#define MOST_STORED_BYTES ((size_t)4 << 30)

/* Both runs go in much the same order, so a match is looked for this near to the last. */
enum { SEARCH_REACH = 1024 };

enum { MOST_VOTERS = 4096 };

/* Bounds add up the worst case of every op, so along a chain they can grow far faster than any real error,
 * and overtake a fault. After so many roundings without a match, being within the bound is not enough. */
enum { MOST_TRUSTED_ROUNDINGS = 24 };

/* The stored values of one dtype and number of elements, in running order. Half precision lies with float32,
 * as which a back end may store it. */
typedef struct Shelf {
    VEC(Array *) values;
    int last_match;
} Shelf;

typedef struct Follower {
    Arena arena;
    Map shelves;
    size_t bytes;
    /* The latest match, and the bound that it met. A value just before an op that changes little, such as
     * adding a small bias, may take the stored value that belongs after the op; the op's result can then take
     * it again. */
    const Array *taken;
    Array *taken_within;
    double tolerance;      /* of the narrowest dtype so far */
    Array *const *outputs; /* in doubt */
    Array **output_bounds;
    const Graph *graph;
} Follower;

typedef struct ShelfKey {
    int64_t dtype, count;
} ShelfKey;

static Shelf *shelf_for(const Follower *follower, const Array *array) {
    return map_get(&follower->shelves, &(ShelfKey){dtype_widened(array->dtype), array->count},
                   sizeof(ShelfKey));
}

static bool shelve(Follower *follower, Array *array) {
    Arena *arena = &follower->arena;
    Shelf *shelf = shelf_for(follower, array);
    if (!shelf) shelf = ARENA_NEW(arena, Shelf, 1);
    return shelf &&
           map_put(arena, &follower->shelves, &(ShelfKey){dtype_widened(array->dtype), array->count},
                   sizeof(ShelfKey), shelf) &&
           arena_retain(arena, array) && VEC_PUSH(arena, &shelf->values, array);
}

static bool take_stored(void *user, Env *env, Array *array) {
    (void)env;
    Follower *follower = user;
    if (array->owner || array_bytes(array) > MOST_STORED_BYTES - follower->bytes) return true;
    follower->bytes += array_bytes(array);
    return shelve(follower, array);
}

/* A pass leaves the nodes that it replaced, whose values would match best though they lead nowhere. */
static void interpret_live_nodes(Env *env, const Graph *graph, const Call *call) {
    AUTO_RELEASE Graph *live = graph_clone(env, graph);
    if (live && eliminate_dead_code(live, NULL)) interpret_graph(env, live, call, NULL);
}

static bool collect(Follower *follower, const TestCase *test, const Candidate *candidate) {
    Env *env = follower->arena.env;
    const TestCase *call = candidate->call;
    Array **outputs = call ? scoped_arrays(test->context, call->output_count) : NULL;
    Call again = {call ? call->inputs : NULL, outputs, .tap = &(ValueTap){take_stored, follower}};
    if (outputs && candidate->executable) candidate->executable->run(candidate->executable, env, &again);
    if (outputs && !candidate->executable) interpret_live_nodes(env, call->graph, &again);
    for (int i = 0; i < test->output_count && !env_failed(env); i++)
        shelve(follower, candidate->outputs[i]);
    return !env_failed(env);
}

/* The worst distance as a share of its bound; infinite as soon as one passes `most`. */
static double misfit(const Array *array, const Array *stored, const Array *bound, const Array *more,
                     double most) {
    const double *sizes = bound->data, *extra = more ? more->data : NULL;
    double worst = 0;
    for (int64_t i = 0; i < array->count; i++) {
        double distance = element_distance(array, stored, i), allowed = sizes[i] + (extra ? extra[i] : 0);
        if (distance == 0 || distance <= worst * allowed) continue;
        if (distance > most * allowed) return INFINITY;
        worst = distance / allowed;
    }
    return worst;
}

static const Array *earlier_bound(const Follower *follower, const Array *stored) {
    return stored == follower->taken ? follower->taken_within : NULL;
}

static const Array *nearest_stored(Follower *follower, const Array *array, const Array *bound) {
    Shelf *shelf = shelf_for(follower, array);
    if (!shelf) return NULL;
    int start = shelf->last_match, reach = (int)min_int(SEARCH_REACH, shelf->values.count);
    const Array *best = NULL;
    double least = 1;
    for (int step = 0; step <= 2 * reach && least > 0; step++) {
        int place = step % 2 ? start + (step + 1) / 2 : start - step / 2;
        if (place < 0 || place >= shelf->values.count) continue;
        const Array *stored = shelf->values.at[place];
        if (stored->dtype != array->dtype && stored->dtype != TJ_FLOAT32) continue;
        double found = misfit(array, stored, bound, earlier_bound(follower, stored), least);
        if (found > least || (best && found == least)) continue;
        best = stored;
        least = found;
        shelf->last_match = place;
    }
    return best;
}

/* The difference that most elements have, if there is one, by Boyer and Moore's vote. */
static double usual_difference(const Array *array, const Array *other) {
    double leader = 0;
    for (int64_t i = 0, lead = 0; i < min_int(array->count, MOST_VOTERS); i++) {
        double difference = array_double(array, i) - array_double(other, i);
        if (lead == 0) leader = difference;
        lead += difference == leader ? 1 : -1;
    }
    return leader;
}

/* A back end may store a quantized tensor as int16, less its zero point. This shelves those that can be
 * `array`, with the zero point added again. */
static bool shelve_centered(Follower *follower, const Array *array, const Array *bound) {
    const Shelf *shelf = map_get(&follower->shelves, &(ShelfKey){TJ_INT16, array->count}, sizeof(ShelfKey));
    for (int place = 0; shelf && place < shelf->values.count; place++) {
        const Array *centered = shelf->values.at[place];
        double zero_point = usual_difference(array, centered);
        int64_t near = 0;
        while (near < array->count && fabs(array_double(centered, near) + zero_point -
                                           array_double(array, near)) <= array_double(bound, near))
            near++;
        if (near < array->count) continue;
        AUTO_RELEASE Array *restored =
            array_new(follower->arena.env, array->dtype, array->rank, array->shape);
        for (int64_t i = 0; restored && i < array->count; i++)
            element_from_double(array->dtype, restored->data, i, array_double(centered, i) + zero_point);
        if (!restored || !take_stored(follower, follower->arena.env, restored)) return false;
    }
    return true;
}

/* The match may be another value that only happens to be near, so what is left of the bound is the distance.
 */
static bool go_on_from(Follower *follower, const Array *stored, Array *array, Bound *bound) {
    AUTO_RELEASE Array *distances = array_new(follower->arena.env, TJ_FLOAT64, array->rank, array->shape);
    if (!distances) return false;
    /* Rounding a float32 that was stored for half precision leaves no error: the candidate rounds it alike.
     */
    bool moved = false;
    for (int64_t i = 0; i < array->count; i++) {
        double distance = element_distance(array, stored, i);
        if (stored->dtype != array->dtype) {
            double before = array_double(array, i);
            element_from_double(array->dtype, array->data, i, array_double(stored, i));
            distance = distance > 0 ? fabs(array_double(array, i) - before) : 0;
        }
        ((double *)distances->data)[i] = distance;
        moved |= distance > 0;
    }
    if (stored->dtype == array->dtype) memcpy(array->data, stored->data, array_bytes(array));
    if (stored != follower->taken) {
        array_release(follower->taken_within);
        follower->taken_within = array_retain(bound->size);
        follower->taken = stored;
    }
    array_release(bound->size);
    *bound = (Bound){moved ? array_retain(distances) : NULL, JUST_MATCHED};
    return true;
}

/* After a long chain, the two must also be within the tolerance of the largest element. One element in a
 * hundred may lie behind a jump. */
static bool bound_is_credible(const Follower *follower, const Array *array, const Array *stored,
                              const Bound *bound) {
    if (bound->roundings <= MOST_TRUSTED_ROUNDINGS) return true;
    if (stored->count != array->count || dtype_widened(stored->dtype) != dtype_widened(array->dtype))
        return false;
    double allowed = follower->tolerance * array_difference(array, array).scale;
    int64_t far = 0;
    for (int64_t i = 0; i < array->count; i++)
        far += element_distance(array, stored, i) > allowed;
    return far <= array->count / 100;
}

/* How much an output was allowed says whether matching it means anything. */
static void note_output_bound(Follower *follower, const Value *value, const Array *array,
                              const Bound *bound) {
    const ValueVec *results = &follower->graph->body->results;
    for (int i = 0; value->node->parent == follower->graph->body && i < results->count; i++)
        if (results->at[i] == value && bound_is_credible(follower, array, follower->outputs[i], bound))
            follower->output_bounds[i] = array_retain(bound->size);
}

/* A view, and the result of a block, share their memory with a value that has had its turn. */
static bool follow_value(void *user, Env *env, const Value *value, Array *array, Bound *bound) {
    (void)env;
    Follower *follower = user;
    if (!bound->size || !value->node) return true;
    follower->tolerance = fmax(follower->tolerance, tolerance_of(array->dtype).relative);
    note_output_bound(follower, value, array, bound);
    if (array->owner || atomic_load(&array->shared.references) > 1) return true;
    bool is_quantized = array->dtype == TJ_UINT8 || array->dtype == TJ_INT8;
    if (is_quantized && !shelve_centered(follower, array, bound->size)) return false;
    const Array *stored = nearest_stored(follower, array, bound->size);
    if (!stored || !bound_is_credible(follower, array, stored, bound)) return true;
    return go_on_from(follower, stored, array, bound);
}

bool follow_candidate(const TestCase *test, const Candidate *candidate, Proof *proof) {
    tj_context *context = test->context;
    Env *env = context_env(context);
    *proof = (Proof){scoped_arrays(context, test->output_count), scoped_arrays(context, test->output_count)};
    Array **last_bounds = scoped_arrays(context, test->output_count);
    if (!last_bounds) return false;
    Follower follower = {
        {.env = env}, .outputs = candidate->outputs, .output_bounds = proof->bounds, .graph = test->graph};
    bool followed =
        collect(&follower, test, candidate) &&
        interpret_with_bounds(env, test->graph, &(Call){test->inputs, proof->outputs},
                              &(BoundedRun){ROUNDING_ONLY, NULL, follow_value, &follower}, last_bounds);
    array_release(follower.taken_within);
    arena_free(&follower.arena);
    if (!followed && env->error.status != TJ_ERROR_MEMORY) env_clear(env);
    return followed;
}

bool proof_covers(const Proof *proof, int output, const Array *actual) {
    const Array *reached = proof->outputs[output], *bound = proof->bounds[output];
    if (!array_has_shape(actual, reached->dtype, reached->rank, reached->shape)) return false;
    for (int64_t i = 0; i < reached->count; i++)
        if (element_distance(reached, actual, i) > (bound ? array_double(bound, i) : 0)) return false;
    return true;
}
