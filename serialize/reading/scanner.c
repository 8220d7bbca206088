/* Tokens and the places of errors. */
#include "serialize/reading/scanner.h"

#include "serialize/reading/reading.h"

#include <string.h>

Scanner scanner_over(Arena *arena, const void *text, size_t length) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    const char *start = text, *end = start + length;
    if (length >= 3 && memcmp(start, byte_order_mark, 3) == 0) start += 3;
    return (Scanner){arena, start, start, end};
}

const char *scan_here(Scanner *scanner) {
    while (scanner->at < scanner->end) {
        char c = *scanner->at;
        if (c == '#') {
            while (scanner->at < scanner->end && *scanner->at != '\n' && *scanner->at != '\r')
                scanner->at++;
        } else if (c == ' ' || c == '\n' || c == '\t' || c == '\r') {
            scanner->at++;
        } else {
            break;
        }
    }
    return scanner->at;
}

bool scan_at_end(Scanner *scanner) {
    return scan_here(scanner) == scanner->end;
}

char scan_peek(Scanner *scanner) {
    return scan_at_end(scanner) ? '\0' : *scanner->at;
}

bool scan_if(Scanner *scanner, char mark) {
    if (scan_peek(scanner) != mark) return false;
    scanner->at++;
    return true;
}

Span scan_word(Scanner *scanner, const char *also) {
    const char *start = scan_here(scanner);
    while (scanner->at < scanner->end &&
           (is_word_character(*scanner->at) || (*scanner->at && strchr(also, *scanner->at))))
        scanner->at++;
    return (Span){start, (size_t)(scanner->at - start)};
}

bool scan_if_word(Scanner *scanner, const char *word) {
    Span next = scan_word(scanner, "");
    if (span_is(next, word)) return true;
    scanner->at = next.at;
    return false;
}

bool scan_mark(Scanner *scanner, char mark) {
    return scan_if(scanner, mark) || scan_expected(scanner, (char[]){'`', mark, '`', '\0'});
}

bool scan_item(Scanner *scanner, int64_t index, char closing) {
    if (!scanner_ok(scanner) || scan_if(scanner, closing)) return false;
    if (index == 0) return true;
    if (scan_if(scanner, ',')) return !scan_if(scanner, closing);
    Label wanted = {""};
    label_append(&wanted, "`,` or `%c`", closing);
    return scan_expected(scanner, wanted.text);
}

/* ---- Numbers and strings */

bool scan_int(Scanner *scanner, int64_t *value) {
    Span word = scan_word(scanner, "-.");
    if (span_to_int(word, value)) return true;
    scanner->at = word.at;
    return scan_expected(scanner, "a 64-bit integer");
}

/* Takes what follows a backslash; zero if that is no escape. */
static char take_escape(const char **at, const char *end) {
    char c = *(*at)++;
    uint64_t code;
    switch (c) {
    case '"':
    case '\\': return c;
    case 'n': return '\n';
    case 'r': return '\r';
    case 't': return '\t';
    case 'x':
        if (end - *at < 2 || !span_to_unsigned((Span){*at, 2}, 16, &code)) return '\0';
        *at += 2;
        return (char)code;
    default: return '\0';
    }
}

const char *scan_string(Scanner *scanner) {
    const char *start = scan_here(scanner);
    if (!scan_if(scanner, '"')) {
        scan_expected(scanner, "a string in double quotes");
        return NULL;
    }
    const char *close = scanner->at;
    while (close < scanner->end && *close != '"' && *close != '\n')
        close += *close == '\\' && close + 1 < scanner->end ? 2 : 1;
    if (close == scanner->end || *close != '"') {
        scan_fail(scanner, start, "the string does not end on its line");
        return NULL;
    }
    char *string = arena_alloc(scanner->arena, (size_t)(close - start), 1);
    for (char *next = string; string && scanner->at < close; next++) {
        const char *position = scanner->at++;
        *next = *position == '\\' ? take_escape(&scanner->at, close) : *position;
        if (*next) continue;
        scan_fail(scanner, position,
                  "a string has the escapes \\\" \\\\ \\n \\r \\t \\xNN, and no zero byte");
        return NULL;
    }
    scanner->at = close + 1;
    return string;
}

/* ---- Errors */

/* "line 3, column 14" */
static Label scan_place(const Scanner *scanner, const char *position) {
    size_t line = 1, column = 1;
    for (const char *c = scanner->start; c < position; c++) {
        bool continues_character = (*c & 0xc0) == 0x80;
        line += *c == '\n';
        column = *c == '\n' ? 1 : column + !continues_character;
    }
    Label place = {""};
    label_append(&place, "line %zu, column %zu", line, column);
    return place;
}

bool scan_locate(Scanner *scanner, const char *position) {
    blame_the_file(scanner->arena->env);
    return env_locate(scanner->arena->env, "%s", scan_place(scanner, position).text);
}

bool scan_fail(Scanner *scanner, const char *position, const char *format, ...) {
    if (!scanner_ok(scanner)) return false;
    va_list arguments;
    va_start(arguments, format);
    env_vfail(scanner->arena->env, TJ_ERROR_FORMAT, format, arguments);
    va_end(arguments);
    return scan_locate(scanner, position);
}

bool scan_expected(Scanner *scanner, const char *what) {
    if (scan_at_end(scanner)) return scan_fail(scanner, scanner->at, "expected %s, but the text ends", what);
    Span found = scan_word(scanner, "%.-");
    if (found.length == 0) found.length = 1;
    return scan_fail(scanner, found.at, "expected %s, not `%s`", what, span_label(found).text);
}

void print_quoted(Text *text, const char *string) {
    text_put(text, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        if (*c == '"' || *c == '\\')
            text_format(text, "\\%c", *c);
        else if (*c < ' ' || *c > '~')
            text_format(text, "\\x%02x", *c);
        else
            text_append(text, c, 1);
    }
    text_put(text, "\"");
}
