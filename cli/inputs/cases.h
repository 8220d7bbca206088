/* Test cases in the layout of ONNX's backend tests: finding them, and running one. */
#pragma once

#include "cli/options.h"

#include <tracejit.h>

typedef enum CaseOutcome { CASE_PASSED, CASE_REFUSED, CASE_WRONG } CaseOutcome;

typedef struct Case {
    const char *folder;
    const char *name; /* its path below the folder that was searched */
    CaseOutcome expected;
} Case;

typedef struct Cases {
    Case *items;
    int count, capacity;
} Cases;

/* Those whose names contain `match`, which may be NULL, in sorted order. Fails if there are none. */
bool find_cases(const char *folder, const char *match, Cases *cases);

typedef struct CaseResult {
    CaseOutcome outcome;
    const char *message; /* NULL if it passed */
} CaseResult;

/* Leaves no error in the context. */
CaseResult case_run(tj_context *context, const Case *test, const Options *options);
