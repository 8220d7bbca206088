/* The ops and built-in functions that are written in C. Each file has a table, which ends in a row without a
 * name. */
#pragma once

#include "script/eval/ops.h"

typedef struct Native {
    const char *name;
    Item (*call)(Evaluation *eval, const Item *arguments, Arguments all);
    int least, most;    /* positional arguments; those that are left out read as ITEM_UNSET, up to `most` */
    unsigned receivers; /* a bit for each kind that the first may have; zero for any */
    bool takes_keywords;
} Native;

/* Defines one. `at` has its first positional arguments. */
#define NATIVE(name)                                                                                   \
    static Item name(Evaluation *eval __attribute__((unused)), const Item *at __attribute__((unused)), \
                     Arguments all __attribute__((unused)))

enum { MOST_NATIVE_ARGUMENTS = 6, ANY_NUMBER = -1 };

extern const Native builtin_functions[], container_ops[], intrinsics[], memory_intrinsics[],
    autograd_intrinsics[];
