/* Error lines, and text that is safe to show. */
#include "cli/report.h"

#include "cli/progress.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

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

void report_warning(const char *format, ...) {
    if (isatty(STDERR_FILENO)) progress_erase();
    va_list arguments;
    va_start(arguments, format);
    (void)fprintf(stderr, "tracejit: warning: %s\n", make_printable(vformatted(format, arguments)));
    va_end(arguments);
}
