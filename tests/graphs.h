/* Graphs written as .tjir text, in tests. */
#pragma once

#include "tests/arrays.h"

#include "ir/passes/passes.h"

/* Fails the test if the text does not parse. */
Graph *parsed_graph(Env *env, const char *text);
/* An array as .tjir spells one: "f32[2] [1, nan]". */
Array *parsed_array(Env *env, const char *text);

/* The same nodes in the same order, whatever their names. */
#define assert_graph_is(graph, text) check_graph_is(graph, text, __FILE__, __LINE__)
void check_graph_is(const Graph *graph, const char *text, const char *file, int line);

typedef bool (*PassFunction)(Graph *graph, const PassOptions *options);

/* The pass, and then dead code elimination, turn `before` into `after`; both give the same results on seeded
 * inputs, with every symbol 2. */
#define assert_rewrites(env, pass, before, after) \
    check_rewrite(env, pass, before, after, NULL, __FILE__, __LINE__)
#define assert_unchanged(env, pass, text) assert_rewrites(env, pass, text, text)
/* For a graph that is meant to fail on those inputs: both do, with `words` in the message. */
#define assert_rewrites_failing(env, pass, before, after, words) \
    check_rewrite(env, pass, before, after, words, __FILE__, __LINE__)
#define assert_unchanged_failing(env, pass, text, words) assert_rewrites_failing(env, pass, text, text, words)
void check_rewrite(Env *env, PassFunction pass, const char *before, const char *after, const char *failure,
                   const char *file, int line);
