#include "jit/extents.h"

#include "ir/caches.h"
#include "support/hash.h"
#include "support/integers.h"

#include <string.h>

enum {
    CLASS_RATIO = 4, /* the size classes begin at 2, 8, 32, 128 and 512 */
    LAST_CLASS = 512,
    /* Code that is tuned for a large extent wastes little time on a small one, but the reverse does not hold.
     */
    LEAST_TYPICAL = 2,
    LEAST_TYPICAL_IF_VARYING = 8,
    TYPICAL_IF_GROWING = 256,
};

bool has_dynamic_inputs(const Graph *graph) {
    for (int i = 0; i < graph->inputs.count; i++)
        if (!type_is_static(&graph->body->parameters.at[i]->type)) return true;
    return false;
}

static bool is_listed(const InputSymbols *symbols, const char *name) {
    for (int i = 0; i < symbols->count; i++)
        if (strcmp(symbols->at[i].name, name) == 0) return true;
    return false;
}

static bool collect(Arena *arena, const Graph *graph, bool growing, InputSymbols *symbols) {
    bool state_grows = graph_has_cache(graph);
    for (int i = 0; i < graph->inputs.count; i++) {
        if ((state_grows && graph->inputs.at[i].kind != PORT_ARGUMENT) != growing) continue;
        const Value *input = graph->body->parameters.at[i];
        for (int axis = 0; axis < rank_of(input); axis++) {
            const char *name = dim_symbol_name(dim_of(input, axis));
            if (!name || is_listed(symbols, name)) continue;
            name = arena_string(arena, name);
            int64_t typical = dim_typical(dim_of(input, axis));
            if (!name || !VEC_PUSH(arena, symbols, (InputSymbol){name, i, axis, growing, typical}))
                return false;
        }
    }
    return true;
}

bool input_symbols_collect(Arena *arena, const Graph *graph, InputSymbols *symbols) {
    return collect(arena, graph, false, symbols) && collect(arena, graph, true, symbols);
}

bool has_growing_state(const InputSymbols *symbols) {
    return symbols->count && symbols->at[symbols->count - 1].grows;
}

int64_t symbol_extent(const InputSymbol *symbol, Array *const *inputs) {
    const Array *input = inputs[symbol->input];
    return input && symbol->axis < input->rank ? input->shape[symbol->axis] : -1;
}

void note_varying_symbols(const InputSymbols *symbols, Array *const *inputs) {
    for (int i = 0; i < symbols->count; i++) {
        InputSymbol *symbol = &symbols->at[i];
        if (!symbol->varies && symbol_extent(symbol, inputs) != symbol->first) symbol->varies = true;
    }
}

static ExtentRange size_class(int64_t extent) {
    int64_t least = 2;
    while (least < LAST_CLASS && least * CLASS_RATIO <= extent)
        least *= CLASS_RATIO;
    return (ExtentRange){least, least == LAST_CLASS ? INT64_MAX : least * CLASS_RATIO - 1, 2 * least};
}

static int64_t typical_extent(const InputSymbol *symbol, int64_t extent) {
    int64_t seen = min_int(max_int(extent, symbol->first), INT32_MAX);
    return max_int(seen, symbol->varies ? LEAST_TYPICAL_IF_VARYING : LEAST_TYPICAL);
}

ExtentRange range_for(const InputSymbol *symbol, Array *const *inputs, Fit fit) {
    int64_t extent = symbol_extent(symbol, inputs);
    ExtentRange fixed = {extent, extent}, any = {0, INT64_MAX};
    if (symbol->grows && fit != FIT_ALL_FIXED) return (ExtentRange){0, INT64_MAX, TYPICAL_IF_GROWING};
    switch (fit) {
    case FIT_ALL_FIXED:
    case FIT_EXACT: return fixed;
    case FIT_TYPICAL: return symbol->typical ? (ExtentRange){symbol->typical, symbol->typical} : fixed;
    case FIT_CLASS: return symbol->varies && extent > 1 ? size_class(extent) : fixed;
    case FIT_VARYING: return symbol->varies ? any : fixed;
    case FIT_TUNED: any.typical = typical_extent(symbol, extent); break;
    case FIT_ANYTHING: break;
    }
    return any;
}

void coverage_add(Coverage *coverage, ExtentRange range) {
    coverage->hash = hash_combine(hash_combine(coverage->hash, (uint64_t)range.least), (uint64_t)range.most);
    if (!range_is_fixed(range)) coverage->breadth += range.least ? 1 : 2;
}

Coverage coverage_for(const InputSymbols *symbols, Array *const *inputs, Fit fit) {
    Coverage coverage = {0};
    for (int i = 0; i < symbols->count; i++)
        coverage_add(&coverage, range_for(&symbols->at[i], inputs, fit));
    return coverage;
}
