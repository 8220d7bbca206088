/* The helpers of words.h. */
#include "cli/words.h"

#include "cli/report.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

Words split(const char *text, char separator) {
    Words words = {LASTING(const char *, strlen(text) + 1), 0};
    for (char *word = formatted("%s", text); word;) {
        words.items[words.count++] = word;
        if ((word = strchr(word, separator))) *word++ = '\0';
    }
    return words;
}

bool parse_integer(const char *text, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return end != text && *end == '\0' && errno == 0;
}

bool parse_real(const char *text, double *value) {
    char *end;
    *value = strtod(text, &end);
    return end != text && *end == '\0' && isfinite(*value);
}

enum { LONGEST_SUGGESTION = 40 };

/* The fewest insertions, deletions and replacements that turn one word into the other. */
static int edit_distance(const char *from, const char *to) {
    int row[LONGEST_SUGGESTION + 1], length = (int)strnlen(to, LONGEST_SUGGESTION);
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (; *from; from++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            int replaced = diagonal + (*from != to[j - 1]);
            int shifted = 1 + (row[j] < row[j - 1] ? row[j] : row[j - 1]);
            diagonal = row[j];
            row[j] = replaced < shifted ? replaced : shifted;
        }
    }
    return row[length];
}

const char *suggestion(const char *word, const char *prefix, Words names) {
    const char *nearest = NULL;
    int least = strlen(word) < 4 ? 2 : 3;
    for (int i = 0; i < names.count; i++) {
        int distance = edit_distance(word, names.items[i]);
        if (distance < least) nearest = names.items[i], least = distance;
    }
    return nearest ? formatted(" (did you mean \"%s%s\"?)", prefix, nearest) : "";
}
