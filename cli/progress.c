/* Draws the progress bar. */
#include "cli/progress.h"

#include "cli/clock.h"
#include "cli/report.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BAR_WIDTH = 24 };

Progress progress_begin(const char *title, int64_t done, int64_t total) {
    return (Progress){title, done, total, .started = now_seconds(), .visible = isatty(STDERR_FILENO)};
}

static int terminal_width(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void progress_draw(const char *title, int64_t done, int64_t total, const char *format, ...) {
    char bar[BAR_WIDTH + 1] = "", figures[120], line[240];
    for (int i = 0; i < BAR_WIDTH; i++)
        bar[i] = i * total < done * BAR_WIDTH ? '#' : '.';
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(figures, sizeof figures, format, arguments);
    va_end(arguments);
    (void)snprintf(line, sizeof line, "%s [%s] %s", title, bar, figures);
    /* A line that wraps could not be drawn over. */
    (void)fprintf(stderr, "\r%.*s\033[K", terminal_width() - 1, line);
}

void progress_erase(void) {
    (void)fputs("\r\033[K", stderr);
}

void progress_show(Progress *progress, int64_t done, const char *figure_name, double figure) {
    if (!progress->visible || done <= progress->first) return;
    double now = now_seconds();
    if (now - progress->drawn < 0.1) return;
    progress->drawn = now;
    double pace = (now - progress->started) / (double)(done - progress->first);
    char shown[60] = "";
    if (figure_name) (void)snprintf(shown, sizeof shown, "  %s %.4f", figure_name, figure);
    progress_draw(progress->title, done, progress->total, "%" PRId64 "/%" PRId64 "%s  %.0f s left", done,
                  progress->total, shown, pace * (double)(progress->total - done));
}

void progress_end(const Progress *progress) {
    if (progress->visible) progress_erase();
}
