/* A command is a description, from which its help, manual page and completion are made, and a function. */
#pragma once

#include "cli/options.h"
#include "cli/report.h"

#include <limits.h>

typedef struct Command {
    const char *name;
    const char *operands; /* as the usage line shows them */
    int least_operands, most_operands;
    const char *summary;  /* a phrase */
    const char *details;  /* paragraphs, each on one line */
    const char *examples; /* arguments to `tracejit`, one example a line */
    const OptionId *options;
    ExitStatus (*run)(const Options *options);
} Command;

#define OPTIONS(...) ((const OptionId[]){__VA_ARGS__, NO_OPTION})

#define COMMAND(name) extern const Command name##_command;
#include "cli/commands.def"

/* Ends with NULL. */
extern const Command *const commands[];

/* NULL, after saying so, if there is none. */
const Command *command_named(const char *name);
