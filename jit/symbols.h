/* Filling in a table of functions from a library that was opened at run time. */
#pragma once

#include <stddef.h>

typedef struct SymbolPlace {
    const char *name;
    size_t offset; /* of its pointer in the table */
} SymbolPlace;

/* Gives the name of the first function that the library lacks, or NULL if it has them all. */
const char *symbols_find(void *library, const SymbolPlace *places, int count, void *table);
