/* A progress bar on standard error. It is drawn only on a terminal, so that logs stay clean. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct Progress {
    const char *title;
    int64_t first, total; /* the count at the start, and at the end */
    double started, drawn;
    bool visible;
} Progress;

Progress progress_begin(const char *title, int64_t done, int64_t total);
/* Cheap to call often: it draws at most ten times a second. `figure_name` may be NULL. */
void progress_show(Progress *progress, int64_t done, const char *figure_name, double figure);
/* Leaves the line empty. */
void progress_end(const Progress *progress);

/* The parts of those, for a caller that keeps the time itself, and knows that it is on a terminal. */
void progress_draw(const char *title, int64_t done, int64_t total, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
void progress_erase(void);
