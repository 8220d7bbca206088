/* Recording a graph from tensor code, and its control flow. */
#pragma once

#include "tracer/record/bound_graph.h"

/* Opens a recording and a scope. Weights are named by their paths below `module`. Each recording_begin that
 * succeeds ends in one recording_end. One that is opened inside another cannot see the other's values. */
bool recording_begin(tj_module *module, const char *name);
/* The next argument. `example`, which may be NULL, answers what the code reads back; it is retained. */
tj_tensor *recording_input(tj_context *context, const char *name, const Type *type, Array *example);
/* Says what a symbol of the inputs stands for in the example, where there is no array to tell. */
bool recording_hint(tj_context *context, const char *symbol, int64_t extent);
/* Whether the dimension is a constant, or the examples tell it. It adds no guard, and needs no recording. */
bool recording_example_extent(tj_context *context, Dim dim, int64_t *extent);
/* About how much memory the open recording has taken, without the elements of its constants; zero if none is
 * open. */
size_t recording_bytes(const tj_context *context);
/* Lets the code write to its inputs, which the bound graph then lists. */
void recording_allow_input_writes(tj_context *context);
/* `outputs` is a tensor or a tuple; tj_named names them. After an error, or for NULL, it only cleans up. */
BoundGraph *recording_end(tj_context *context, tj_tensor *outputs);

/* Builds a bound graph's graph into the recording, on its own weights, and gives its outputs. */
tj_tensor *recording_inline(tj_context *context, const BoundGraph *bound, tj_tensor *input);

/* ---- state.c: the state of a script's attributes, as the call that is being recorded sees it. All but
 * recording_open_state and recording_guard_phase also work outside a recording. */

/* Makes a buffer one whose type calls may change. A file of weights need not have it. */
void weight_let_vary(tj_tensor *weight);
bool weight_varies(const tj_tensor *weight);
/* A state object's if the graph is for its call, and otherwise the module's. */
Type state_type(tj_tensor *weight);
/* The tensor that stands for a buffer that varies. If this is its first use, its port gets `type`. */
tj_tensor *recording_open_state(tj_tensor *weight, const Type *type);
/* Gives a buffer that varies the elements and the type of `next`. */
bool state_replace(tj_tensor *weight, tj_tensor *next);

const Phase *module_phase(tj_module *module);
/* The call has found the module in module_phase(), and leaves it in `next`, which `keeper` keeps alive. */
bool module_enter_phase(tj_module *module, const Phase *next, void *keeper);
/* Adds a guard, or joins it to an earlier one of the module as what happens after that. */
bool recording_guard_phase(tj_context *context, PhaseGuard guard);

/* A region is the block of a branch or of a loop's body, with the writes that it makes to tensors from
 * outside. It lasts as long as the recording. */
typedef struct Region Region;

/* A new region inside the current one, which it replaces as the current one. */
Region *region_open(tj_context *context);
/* Goes back to the enclosing region, where the writes have not happened. That is all it takes to discard one.
 * Both accept NULL, and work after an error. */
void region_suspend(Region *region);
void region_resume(Region *region);
bool region_wrote(const Region *region, tj_tensor *tensor);

/* Joins two suspended regions of the current one, and their writes, in an `if`. Gives a result for each pair.
 */
bool record_if(tj_context *context, Value *condition, Region *then_region, Values then_results,
               Region *else_region, Values else_results, Value **results);

typedef struct Iteration {
    Region *region; /* the current one */
    Value *number;  /* int64, from zero */
    Values carried;
    /* For the body to fill in. The vectors live in the builder's arena. */
    Value *go;
    ValueVec next, stacked;
} Iteration;

/* Builds one iteration. Returning false without an error abandons the loop. */
typedef bool (*LoopBody)(void *user, Iteration *iteration);

/* A `loop` as ops.def describes it, which also carries whatever the body writes. The body is built again
 * until that, and the extents that change, are known. Appends the last carried values and then the stacked
 * ones to `results`, in the builder's arena. */
bool record_loop(tj_context *context, Value *most_iterations, Value *go, Values carried, LoopBody body,
                 void *user, ValueVec *results);
