/* Percent-encoding, both ways. */
#include "cli/value_names.h"

#include "cli/report.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *value_file_stem(const char *name) {
    bool reserved = *name == '.' || strncmp(name, "input_", 6) == 0 || strncmp(name, "output_", 7) == 0;
    char *stem = NEW(char, 3 * strlen(name) + 1), *end = stem;
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
        bool plain = *c < 128 && (isalnum(*c) || strchr("_.~-", *c)) && !(reserved && end == stem);
        end += snprintf(end, sizeof "%00", plain ? "%c" : "%%%02X", *c);
    }
    return stem;
}

const char *value_name_of_stem(const char *stem) {
    char *name = NEW(char, strlen(stem) + 1), *end = name;
    while (*stem) {
        bool escaped = *stem == '%' && isxdigit((unsigned char)stem[1]) && isxdigit((unsigned char)stem[2]);
        *end++ = escaped ? (char)strtol((char[]){stem[1], stem[2], 0}, NULL, 16) : *stem;
        stem += escaped ? 3 : 1;
    }
    return name;
}
