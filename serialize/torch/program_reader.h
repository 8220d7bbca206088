/* What the files that read an exported program share. After an error, each function gives NULL or zero, and
 * each accepts NULL. */
#pragma once

#include "serialize/torch/program.h"
#include "support/json.h"

typedef struct ProgramReader {
    Env *env;
    Arena *scratch; /* for the JSON, which the program does not point into */
    ExportedProgram *program;
    uint64_t budget;
    Map strings;
} ProgramReader;

/* ---- program_json.c */

const Json *reader_parse(ProgramReader *reader, const char *text, size_t length);
/* NULL for a member that is missing or null. The second then fails, as it does for one of another kind. */
const Json *member_if_any(const Json *object, const char *key);
const Json *need_member(ProgramReader *reader, const Json *object, const char *key, JsonKind kind);
/* The first item of a list or key of an object, for a loop over `next`. */
const Json *first_of(const Json *json);
int count_of(const Json *json);
/* The one member of an object that stands for a union: its key, whose `first` is its value. */
const Json *need_variant(ProgramReader *reader, const Json *json);
/* Equal strings are one pointer. */
const char *need_string(ProgramReader *reader, const Json *json);
int64_t need_int(ProgramReader *reader, const Json *json);
double need_real(ProgramReader *reader, const Json *json);
bool need_bool(ProgramReader *reader, const Json *json);
void *refuse_json(ProgramReader *reader, const Json *json, const char *wanted);

/* ---- program_graph.c */

const ExportedType *read_exported_type(ProgramReader *reader, const Json *json);
ExportedGraph *read_exported_graph(ProgramReader *reader, const Json *json);

/* ---- program_weights.c */

bool read_exported_weights(ProgramReader *reader, TorchArchive *archive);
