/* Graphs: reading them, changing them, and running passes over them, the library's or one's own.
 *
 *     static bool subtract_instead(tj_graph *graph, void *user) {
 *         for (tj_node *node = tj_first_node(graph); node; node = tj_next_node(graph, node)) {
 *             tj_value *operands[2];
 *             if (!tj_match(graph, tj_node_result(node, 0), "add(a, neg(b))", operands, 2)) continue;
 *             tj_node *sub = tj_insert(graph, node, "sub", operands, 2, NULL);
 *             tj_replace(graph, tj_node_result(node, 0), tj_node_result(sub, 0));
 *         }
 *         return true;
 *     }
 *
 * Ops and attributes are spelled as in .tjir text. A graph belongs to the scope that it was made in, and its
 * errors go to its context. Nodes, values and the strings in them last as long as the graph, but after a pass
 * some may no longer be part of it. Every function accepts NULL for a handle. Threads, and the ownership of
 * arguments, are as context.h says. */
#ifndef TRACEJIT_GRAPH_H
#define TRACEJIT_GRAPH_H

#include <tracejit/function.h>

TJ_BEGIN_DECLARATIONS

typedef struct tj_graph tj_graph;
typedef struct tj_node tj_node;
typedef struct tj_value tj_value;

/* ---- Whole graphs */

typedef struct tj_graph_options {
    size_t struct_size;
    /** Weights that the graph only reads become constants, as when it is compiled, so that passes can fold
     * them. Otherwise they are inputs, and stay tied to the module. */
    bool constant_weights;
} tj_graph_options;

/** tj_graph_of(function): a copy of its graph. */
#define tj_graph_of(...) tj_graph_of_with(TJ_LAST_(tj_graph_options, __VA_ARGS__))
tj_graph *tj_graph_of_with(tj_function *function, const tj_graph_options *options);

/** A new function, for the caller to free, of the graph as it is now, on the module that it came with. */
tj_function *tj_graph_function(tj_graph *graph);

/** The context that takes its errors, for tj_fail and for making tensors in a pass. */
tj_context *tj_graph_context(const tj_graph *graph);

/** As .tjir text, valid or not, in a string that the current scope owns. Large constants are left out. */
const char *tj_graph_text(tj_graph *graph);

/** Checks that each value is made before it is used and that each node has the types that its op gives.
 * Passes and tj_graph_function do this themselves. */
bool tj_graph_verify(tj_graph *graph);

/* ---- Passes */

/** A pass of one's own. It returns false, or records an error with tj_fail, to fail. */
typedef struct tj_pass {
    const char *name;
    bool (*run)(tj_graph *graph, void *user);
    void *user;
} tj_pass;

/** Runs it once, in a scope of its own, and verifies the graph. An error names the pass. */
bool tj_run_pass(tj_graph *graph, const tj_pass *pass);

typedef struct tj_pass_options {
    size_t struct_size;
    bool exact; /**< passes that would change rounding do nothing */
} tj_pass_options;

/** tj_run_passes(graph, "cse,dce"): runs the library's passes of these names, verifying after each.
 * "optimize" stands for all that the compiler runs before it chooses kernels. */
#define tj_run_passes(graph, ...) tj_run_passes_with(graph, TJ_LAST_(tj_pass_options, __VA_ARGS__))
bool tj_run_passes_with(tj_graph *graph, const char *names, const tj_pass_options *options);

/** The library's passes, with a phrase on each; NULL past the last. Static storage; thread-safe. */
const char *tj_pass_name(int index);
const char *tj_pass_summary(int index);

/* ---- Walking */

/** In the order of the text: the nodes in the blocks of an `if` or `loop` follow it. NULL after the last.
 * `node` may have just been erased. */
tj_node *tj_first_node(tj_graph *graph);
tj_node *tj_next_node(tj_graph *graph, const tj_node *node);

/** The graph's inputs and outputs, weights and other state included; NULL past the last. */
tj_value *tj_graph_input(const tj_graph *graph, int index);
tj_value *tj_graph_output(const tj_graph *graph, int index);

/** Such as "conv"; "" for NULL. */
const char *tj_node_op(const tj_node *node);

/** NULL past the last. */
tj_value *tj_node_input(const tj_node *node, int index);
tj_value *tj_node_result(const tj_node *node, int index);

/** The `if` or `loop` whose block the node is in, or NULL. */
tj_node *tj_node_owner(const tj_node *node);

/** Its source line or its node in a file, and the path of its module. Either may be NULL. */
const char *tj_node_place(const tj_node *node);
const char *tj_node_module(const tj_node *node);

/** All its attributes as tj_insert takes them, in a string that the current scope owns. */
const char *tj_node_attributes(tj_graph *graph, const tj_node *node);

/** One attribute that is a number or a flag, or a list of numbers. Writes at most `capacity` and returns how
 * many there are: 0 for a list that is left out, -1 if the op has no such attribute or an item is symbolic.
 */
int tj_node_numbers(const tj_node *node, const char *attribute, double *numbers, int capacity);

/** The node that makes it; NULL for an input of the graph or of a loop's body. */
tj_node *tj_value_node(const tj_value *value);

/** NULL if it has none. */
const char *tj_value_name(const tj_value *value);
/** What follows its `%` in the graph's text, so that "%LABEL" names it for tj_cut and tj_inspect in the
 * function that the graph is an unchanged copy of. The current scope owns the string. */
const char *tj_value_label(tj_graph *graph, const tj_value *value);
tj_dtype tj_value_dtype(const tj_value *value);
int tj_value_rank(const tj_value *value);
/** -1 if the extent is symbolic or there is no such axis. A negative axis counts from the last. */
int64_t tj_value_extent(const tj_value *value, int axis);

/** How many inputs of nodes, and results of blocks or of the graph, it is. */
int tj_value_uses(tj_graph *graph, const tj_value *value);

/** The elements of a `constant`, in a tensor that the current scope owns. NULL, without an error, for other
 * values. */
tj_tensor *tj_value_constant(tj_graph *graph, const tj_value *value);

/** Whether `value` is made as `pattern` says, such as "mul(x, sigmoid(x))" or "add(mul(a, 0.5), _)". A name
 * before a bracket is an op, with all its inputs, in either order if it is commutative. A number is a
 * constant that has just that value, once rounded to its dtype. `_` is anything. Any other name is one value
 * throughout; the first `capacity` of those go to `captures`, in order of first mention. A pattern has at
 * most 64 parts and 8 commutative ops. */
bool tj_match(tj_graph *graph, tj_value *value, const char *pattern, tj_value **captures, int capacity);

/* ---- Changing */

/** A new node before `before`, with its source line and module, or at the end of the graph if that is NULL.
 *  `attributes` may be NULL, or reads like "axes = [1], keep_dims = true". The op's shape rule gives the
 * results' types, or an error. Not for `if` and `loop`. */
tj_node *tj_insert(tj_graph *graph, tj_node *before, const char *op, tj_value *const *inputs, int input_count,
                   const char *attributes);

/** A constant with the tensor's present elements. */
tj_value *tj_insert_constant(tj_graph *graph, tj_node *before, tj_tensor *tensor);

/** Makes each use of `value` that comes after `replacement` is made a use of that, so the replacement may be
 * computed from the value. Their types must be equal. */
bool tj_replace(tj_graph *graph, tj_value *value, tj_value *replacement);

/** Makes `value` that input of the node. The types are checked when the graph is verified. */
bool tj_set_node_input(tj_graph *graph, tj_node *node, int index, tj_value *value);

/** Takes the node out. Fails if a result is still used. */
bool tj_erase(tj_graph *graph, tj_node *node);

TJ_END_DECLARATIONS

#endif
