/* The helpers of words.h. */
#include "cli/words.h"

#include "cli/memory.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

Words split(const char *text, char separator) {
    Words words = {NEW(const char *, strlen(text) + 1), 0};
    for (char *word = formatted("%s", text); word;) {
        words.items[words.count++] = word;
        if ((word = strchr(word, separator))) *word++ = '\0';
    }
    return words;
}

const char *trimmed(const char *text) {
    text += strspn(text, " \t\n");
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    return formatted("%.*s", (int)length, text);
}

Words split_extents(const char *text) {
    char *plain = formatted("%s", text);
    for (char *at = plain; *at; at++) {
        if (*at == 'X') *at = 'x';
        if (strncmp(at, "×", strlen("×")) == 0) memcpy(at, " x", strlen("×"));
    }
    return split(plain, 'x');
}

static bool is_blank(const char *text) {
    return text[strspn(text, " \t")] == '\0';
}

bool parse_integer(const char *text, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return end != text && is_blank(end) && errno == 0;
}

bool parse_real(const char *text, double *value) {
    char *end;
    *value = strtod(text, &end);
    return end != text && is_blank(end) && isfinite(*value);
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
    int limit = strlen(word) < 4 ? 2 : 3, least = limit;
    for (int i = 0; i < names.count; i++) {
        int distance = edit_distance(word, names.items[i]);
        bool is_its_start = strlen(word) >= 3 && strncmp(word, names.items[i], strlen(word)) == 0;
        if (is_its_start && distance >= limit) distance = limit - 1;
        if (distance < least) nearest = names.items[i], least = distance;
    }
    return nearest ? formatted(" (did you mean \"%s%s\"?)", prefix, nearest) : "";
}

const char *shell_word(const char *text) {
    if (!text[strcspn(text, " \t\n\"'\\$`&|;<>()*?[]{}#~!")]) return text;
    Words parts = split(text, '\'');
    const char *quoted = parts.items[0];
    for (int i = 1; i < parts.count; i++)
        quoted = formatted("%s'\\''%s", quoted, parts.items[i]);
    return formatted("'%s'", quoted);
}
