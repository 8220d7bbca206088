/* Allocation that cannot fail, and is never undone. */
#include "cli/memory.h"

#include "cli/report.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Block {
    struct Block *previous;
    max_align_t bytes[];
} Block;

/* Nothing reads the chain: it shows a leak checker that the blocks are kept on purpose. */
static Block *volatile newest_block;

void *or_exit(void *memory) {
    if (memory) return memory;
    (void)fputs("tracejit: out of memory\n", stderr);
    exit(EXIT_BAD_INPUT);
}

void *allocate(size_t count, size_t size) {
    bool fits = size == 0 || count <= (SIZE_MAX - sizeof(Block)) / size;
    Block *block = or_exit(fits ? calloc(1, sizeof(Block) + count * size) : NULL);
    block->previous = newest_block;
    newest_block = block;
    return block->bytes;
}

char *vformatted(const char *format, va_list arguments) {
    char *temporary;
    if (vasprintf(&temporary, format, arguments) < 0) temporary = NULL;
    size_t size = strlen(or_exit(temporary)) + 1;
    char *text = memcpy(allocate(size, 1), temporary, size);
    free(temporary);
    return text;
}

char *formatted(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = vformatted(format, arguments);
    va_end(arguments);
    return text;
}
