/* A replay is one run of an exported program through the tracer. */
#pragma once

#include "script/eval/control.h"
#include "serialize/torch/program.h"

typedef struct Replay {
    Evaluation eval;
    const ExportedProgram *program;
    Bindings examples;   /* of the symbols of our inputs */
    Map symbols;         /* an Item for each of PyTorch's symbols that the inputs bind */
    Map example_symbols; /* the same as constants, for the examples */
    Map formulas; /* the Item of each recorded size that has been met; NO_ITEM if the inputs do not tell */
    Map storages; /* the first weight that lies in each */
    Items inputs; /* of the main graph */
    int64_t nodes_left;     /* that may still be replayed */
    bool examples_are_tiny; /* a symbol is 0 or 1, for which the recorded shapes need not hold */
    bool autocasts;
} Replay;

/* ---- nodes.c */

/* Fails, naming every op of the program that is not supported. */
bool check_targets(Evaluation *eval, const ExportedProgram *program);
/* For `nodes_left`. */
int64_t replay_allowance(const ExportedProgram *program);
Items replay_graph(Replay *replay, const ExportedGraph *graph, Items inputs);

typedef struct Scope {
    Replay *replay;
    const ExportedGraph *graph;
    Item *values;
    struct Vmap *vmap; /* the innermost that is open, or NULL */
    bool ignores_records;
} Scope;

/* Those from `first`, and before `end`. */
void replay_nodes(const Scope *scope, int first, int end);
Items argument_items(const Scope *scope, ExportedArguments arguments);
/* `first_serial` is as for as_recorded. */
void define_values(const Scope *scope, ExportedArguments names, Items items, uint64_t first_serial);

/* ---- vmap.c */

typedef enum VmapStep { VMAP_NONE, VMAP_PREPARE, VMAP_OPEN, VMAP_TAKE, VMAP_GIVE, VMAP_CLOSE } VmapStep;

VmapStep vmap_step(const char *target);
/* Returns the last node that it has replayed, which for VMAP_OPEN is the one that closes it. */
int replay_vmap_step(const Scope *scope, int index, int end);

/* ---- higher_order.c: the ops that take graphs */

typedef struct HigherOrderCall {
    Replay *replay;
    const ExportedNode *node;
    Items arguments; /* None for a graph */
} HigherOrderCall;

typedef Items (*HigherOrderOp)(const HigherOrderCall *call);

/* NULL if the target is none. */
HigherOrderOp find_higher_order_op(const char *target);

/* ---- recorded.c: what PyTorch recorded of the values */

/* Fails unless the item is what the value was for PyTorch. Gives it with PyTorch's strides, if it is a tensor
 * that is no older than `first_serial`. */
Item as_recorded(Replay *replay, Item item, const ExportedValue *value, uint64_t first_serial);
/* Refuses as_strided where its numbers may count elements around an input's example, which no call brings. */
void check_storage_reads(Replay *replay, const ExportedNode *node, Items operands);
/* Under autocast: the operands of the node in the dtype that PyTorch ran it in. */
void cast_as_recorded(Replay *replay, const ExportedNode *node, Items operands);
/* Gives a new root the order of axes that the type's strides have, if those are dense. */
void take_recorded_order(Evaluation *eval, tj_tensor *root, const ExportedType *type);

/* ---- formulas.c: sizes as sympy and Python write them. They are parsed, and only arithmetic is understood.
 */

/* scale * symbol + offset */
typedef struct Linear {
    const char *symbol;
    int64_t scale, offset;
} Linear;

/* Whether the formula has that form, with a positive scale. */
bool formula_is_linear(Replay *replay, const char *formula, Linear *linear);
/* NO_ITEM without an error for a formula with an unknown symbol, input or function. */
Item formula_value(Replay *replay, const char *formula);

/* ---- inputs.c */

/* Makes the graph's inputs for the request, and guards what the program assumes of them. With `fixed`, they
 * have the examples' shapes. */
bool replay_inputs(Replay *replay, const ImportOptions *options, bool fixed);

/* ---- weights.c */

/* Gives a new module the program's weights, and its layers their types. */
bool add_exported_weights(tj_module *module, const ExportedProgram *program);
/* Input `index`, which is a weight or a constant. */
Item replay_weight(Replay *replay, int index);
