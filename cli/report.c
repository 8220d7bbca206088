/* Error lines, JSON output and lasting memory. */
#include "cli/report.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct Block {
    struct Block *previous;
    max_align_t bytes[];
} Block;

/* Nothing reads the chain: it shows a leak checker that the blocks are kept on purpose. */
static Block *volatile newest_block;

static void *or_exit(void *memory) {
    if (memory) return memory;
    (void)fputs("tracejit: out of memory\n", stderr);
    exit(EXIT_BAD_INPUT);
}

void *lasting(size_t count, size_t size) {
    bool fits = size == 0 || count <= (SIZE_MAX - sizeof(Block)) / size;
    Block *block = or_exit(fits ? calloc(1, sizeof(Block) + count * size) : NULL);
    block->previous = newest_block;
    newest_block = block;
    return block->bytes;
}

static PRINTF_LIKE(1, 0) char *vformatted(const char *format, va_list arguments) {
    char *temporary;
    if (vasprintf(&temporary, format, arguments) < 0) temporary = NULL;
    size_t size = strlen(or_exit(temporary)) + 1;
    char *text = memcpy(lasting(size, 1), temporary, size);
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

/* The bytes of the character at `text`; zero if it is a control character or not well-formed UTF-8. */
static int printable_length(const unsigned char *text) {
    static const uint32_t least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    if (text[0] < 0x80) return text[0] >= ' ' && text[0] != 0x7f;
    if (text[0] < 0xc0 || text[0] >= 0xf8) return 0;
    int length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t code = text[0] & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    bool is_surrogate = code >= 0xd800 && code < 0xe000;
    return code >= least[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

char *make_printable(char *text) {
    for (char *at = text; *at;) {
        int length = printable_length((const unsigned char *)at);
        if (length == 0) *at = '?';
        at += length;
    }
    return text;
}

char *printable(const char *text) {
    return make_printable(formatted("%s", text));
}

bool fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *message = vformatted(format, arguments);
    va_end(arguments);
    (void)fflush(stdout);
    for (char *end; (end = strchr(message, '\n')); message = end + 1) {
        *end = '\0';
        (void)fprintf(stderr, "%s\n", make_printable(message));
    }
    (void)fprintf(stderr, "tracejit: %s\n", make_printable(message));
    return false;
}

static void *json_allocate(size_t size) {
    return or_exit(malloc(size));
}

void json_start(void) {
    cJSON_InitHooks(&(cJSON_Hooks){json_allocate, free});
}

void json_add_text(cJSON *object, const char *key, const char *text) {
    cJSON_AddStringToObject(object, key, printable(text));
}

cJSON *json_append_object(cJSON *array) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}

const char *json_finish(cJSON *document) {
    char *temporary = or_exit(cJSON_PrintUnformatted(document));
    const char *text = formatted("%s", temporary);
    cJSON_free(temporary);
    cJSON_Delete(document);
    return text;
}

bool json_print_if(bool ok, cJSON *document) {
    if (ok && document)
        puts(json_finish(document));
    else
        cJSON_Delete(document);
    return ok;
}

double now_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
