/* A test case is one call, cut loose from its module: a graph all of whose ports are arguments, its inputs,
 * and what the interpreter makes of them. It belongs to the innermost scope, and errors go to the context's
 * Env. */
#pragma once

#include "runtime/interpreter/interpreter.h"
#include "tracer/function/function.h"

typedef struct TestCase {
    tj_context *context;
    Graph *graph;              /* its arena holds the test case */
    Array **inputs, **outputs; /* the outputs are NULL until it has run */
    int input_count, output_count;
    Array **bounds; /* of the outputs, under `bounds_tolerance`, which is zero until run_reference */
    double bounds_tolerance;
} TestCase;

/* Takes the graph over, also on failure, and retains an input for each of its ports. */
TestCase *testcase_new(tj_context *context, Graph *graph, Array *const *inputs);
/* `observer` may be NULL. */
bool testcase_run(TestCase *test, const Observer *observer);

/* The call of a function's first graph on `input` and on the state as it is. With `constant_weights`, the
 * graph is the one that the compiler is given. It has not run. */
TestCase *testcase_of_call(tj_function *function, tj_tensor *input, bool constant_weights);

/* Writes graph.tjir and input_0.npy, ... */
bool testcase_write(const TestCase *test, const char *folder);

/* Whether the fault that is being chased shows on a test case that has run. An error stops the search. */
typedef bool (*FaultTest)(void *user, TestCase *test);

/* Looks for a small part of `test` that still shows the fault, and that ends at the first node which
 * does. It may be the test case itself. */
TestCase *testcase_shrink(TestCase *test, FaultTest shows_fault, void *user);

/* The part of `test` that computes `result`, a result of a node in its body, as its one output. It starts
 * from the values that `known` has an array for, by id. NULL if no such part runs. */
TestCase *testcase_part(TestCase *test, const Value *result, Array *const *known);

/* A list of arrays that the innermost scope releases. Its items start as NULL. */
Array **scoped_arrays(tj_context *context, int count);
/* An Observer's function whose `user` is such a list, with an item for each value id. It keeps each value's
 * last. */
bool keep_value(void *arrays, Env *env, const Value *value, Array *array);
