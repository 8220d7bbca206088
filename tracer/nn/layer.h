/* What layers share: an op scope that is named for a child module, and that child's weights as values. */
#pragma once

#include "ir/library/draws.h"
#include "tracer/core/tracer.h"

#include <tracejit/nn.h>

typedef struct Layer {
    OpScope scope;
    tj_context *context;
    Builder *b;
    tj_module *module; /* NULL for a layer that was given its weights, or has none */
} Layer;

/* Reads the options, and finds the child `name` of `parent`, which may be NULL. If this succeeds,
 * layer_result or op_scope_end must follow. */
bool layer_begin(Layer *layer, const char *place, const char *op, tj_module *parent, const char *name,
                 tj_tensor *x, void *options, size_t options_size, const void *given);
/* Declares the layer and begins it, or returns NULL. */
#define BEGIN_LAYER_OR_RETURN(layer, place, op, parent, name, x, options, given) \
    Layer layer;                                                                 \
    if (!layer_begin(&layer, place, op, parent, name, x, &(options), sizeof(options), given)) return NULL
tj_tensor *layer_result(Layer *layer, Value *value);

/* Fails unless the layer has a module, which gets the type. */
bool layer_is(Layer *layer, const char *type);
/* Fails unless an option is positive and within the limit of sizes. */
bool layer_needs(Layer *layer, const char *option, int64_t value);
bool layer_needs_rank(Layer *layer, const Value *x, int least, int most);

/* What the layer has in `axis` of its weight `name` if that exists, so that the op reports a mismatch with
 * both shapes; otherwise `extent`, which is guarded. */
int64_t layer_width(Layer *layer, const char *name, int axis, Dim extent);
/* `init`, or `standard` if that is the default. */
Value *layer_parameter(Layer *layer, const char *name, Ints shape, tj_init init, tj_init standard);

/* One item for each of `count` spatial axes: the list's, or else `all`, or `absent` where that is zero. */
Ints per_axis(Layer *layer, const char *option, tj_list list, int64_t all, int64_t absent, int count);
/* The same amounts before and after, as the IR wants padding. */
Ints both_sides(Layer *layer, Ints amounts);
