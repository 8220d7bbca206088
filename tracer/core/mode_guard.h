/* A recording remembers each mode, training or eval, that its code has read. */
#pragma once

#include <tracejit/module.h>

typedef struct ModeGuard {
    tj_module *module;
    bool training;
    const char *place; /* or NULL */
} ModeGuard;
