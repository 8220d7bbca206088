/* Draws the progress bar. */
#include "cli/output/progress.h"

#include "cli/clock.h"
#include "cli/report.h"

#include <inttypes.h>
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

void progress_show(Progress *progress, int64_t done, const char *figure_name, double figure) {
    if (!progress->visible || done <= progress->first) return;
    double now = now_seconds();
    if (now - progress->drawn < 0.1) return;
    progress->drawn = now;

    char bar[BAR_WIDTH + 1] = "", line[160];
    for (int i = 0; i < BAR_WIDTH; i++)
        bar[i] = i * progress->total < done * BAR_WIDTH ? '#' : '.';
    double pace = (now - progress->started) / (double)(done - progress->first);
    (void)snprintf(line, sizeof line, "%s [%s] %" PRId64 "/%" PRId64 "  %s %.4f  %.0f s left",
                   progress->title, bar, done, progress->total, figure_name, figure,
                   pace * (double)(progress->total - done));
    /* A line that wraps could not be drawn over. */
    (void)fprintf(stderr, "\r%.*s\033[K", terminal_width() - 1, line);
}

void progress_end(const Progress *progress) {
    if (progress->visible) (void)fputs("\r\033[K", stderr);
}
