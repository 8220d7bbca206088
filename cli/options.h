/* The options of options.def: their values, and their descriptions. */
#pragma once

#include "cli/words.h"

#include <stddef.h>

typedef enum OptionId {
    NO_OPTION,
#define FLAG(field, ...) OPTION_##field,
#define TEXT FLAG
#define LIST FLAG
#define CHOICE FLAG
#define INTEGER FLAG
#define REAL FLAG
#include "cli/options.def"
    OPTION_COUNT
} OptionId;

typedef struct Options {
    Words operands;
    bool given[OPTION_COUNT];
#define FLAG(field, ...) bool field;
#define TEXT(field, ...) const char *field;
#define LIST(field, ...) Words field;
#define CHOICE TEXT
#define INTEGER(field, ...) int64_t field;
#define REAL(field, ...) double field;
#include "cli/options.def"
} Options;

typedef enum OptionKind { KIND_FLAG, KIND_TEXT, KIND_LIST, KIND_CHOICE, KIND_INTEGER, KIND_REAL } OptionKind;

typedef struct Option {
    OptionKind kind;
    size_t offset; /* of its field */
    const char *name;
    char letter;
    const char *value; /* what the help calls its value; for a choice, "a|b" */
    const char *preset, *help;
    double least, most;
} Option;

const Option *option_row(OptionId id);

/* Reads `arguments` against the options in `accepted`, which ends with NO_OPTION. Options and operands may
 * come in any order, a value may follow its option or an "=", and "--" ends the options. */
bool options_parse(Options *options, const char *command, const OptionId *accepted, Words arguments);

/* An option that is no list, as text that gives the same value again; empty if it has none. */
const char *option_text(const Options *options, OptionId id);
/* As if such an option had been on the command line. */
bool option_set(Options *options, OptionId id, const char *value);
