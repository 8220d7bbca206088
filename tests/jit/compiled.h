/* Holding compiled graphs against the interpreter. */
#pragma once

#include "jit/jit.h"
#include "tests/graphs.h"

/* A graph, compiled by a Jit of its own. */
typedef struct Subject {
    Env *env;
    Graph *graph;
    Jit *jit;
    CompileOptions options;
    Executable *executable;
} Subject;

typedef struct SubjectOptions {
    bool frozen;     /* every input but the first becomes a seeded constant */
    uint64_t seed;   /* of those constants */
    bool unverified; /* verified passes always run, so only these programs come from the cache */
    JitOptions jit;
    CompileOptions compile;
} SubjectOptions;

Subject subject_new(Env *env, const char *text, SubjectOptions options);
void subject_free(Subject *subject);

/* Runs it and the interpreter on seeded inputs, with each of the graph's symbols set to `size`. */
void assert_agrees(const Subject *subject, int64_t size, double tolerance);
/* The first output; NULL if the call fails. The inputs are released. */
Array *subject_call(const Subject *subject, Array **inputs);

/* How often `words` occurs in the listing of what each call runs. */
int count_in_listing(const Subject *subject, const char *words);
/* For a level of jit/cpu/machine.c, with `vnni` as its extension unless that is NULL. The code is only
 * listed, so any host will do. */
void assert_assembly_has(Env *env, const Graph *graph, const char *level, const char *vnni,
                         const char *instruction);
