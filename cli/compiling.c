/* The library tells of a compile only between its parts, and one part can be long. So a thread keeps the
 * time. */
#include "cli/compiling.h"

#include "cli/progress.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { TICKS_A_SECOND = 10, NANOSECONDS = 1000000000 };

/* Compiles on several threads at once are shown as one. */
static struct {
    pthread_mutex_t turns; /* is held while the thread starts or ends */
    pthread_mutex_t lock;
    pthread_cond_t ended;
    pthread_t thread;
    bool has_thread;
    int compiles, done, total;
} watch = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void show(int ticks, bool on_terminal) {
    char kernels[48] = "";
    if (watch.total) (void)snprintf(kernels, sizeof kernels, "%d/%d kernels  ", watch.done, watch.total);
    int seconds = ticks / TICKS_A_SECOND;
    if (on_terminal)
        progress_draw("compiling", watch.done, watch.total, "%s%d s", kernels, seconds);
    else if (ticks % TICKS_A_SECOND == 0)
        (void)fprintf(stderr, "tracejit: compiling  %s%d s\n", kernels, seconds);
}

/* Whether the compiles outlast it. */
static bool wait_a_tick(void) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += NANOSECONDS / TICKS_A_SECOND;
    until.tv_sec += until.tv_nsec / NANOSECONDS;
    until.tv_nsec %= NANOSECONDS;
    while (watch.compiles && pthread_cond_timedwait(&watch.ended, &watch.lock, &until) == 0) {
    }
    return watch.compiles > 0;
}

static void *keep_time(void *unused) {
    bool on_terminal = isatty(STDERR_FILENO);
    int ticks = 0;
    pthread_mutex_lock(&watch.lock);
    while (wait_a_tick())
        if (++ticks >= TICKS_A_SECOND) show(ticks, on_terminal);
    pthread_mutex_unlock(&watch.lock);
    if (on_terminal && ticks >= TICKS_A_SECOND) progress_erase();
    return unused;
}

static void hear(void *user, tj_compile_stage stage, int done, int total) {
    (void)user;
    pthread_mutex_lock(&watch.turns);
    pthread_mutex_lock(&watch.lock);
    watch.compiles += (stage == TJ_COMPILE_BEGUN) - (stage == TJ_COMPILE_ENDED);
    watch.done = done;
    watch.total = total;
    bool is_compiling = watch.compiles > 0;
    pthread_cond_signal(&watch.ended);
    pthread_mutex_unlock(&watch.lock);
    if (watch.has_thread && !is_compiling) {
        pthread_join(watch.thread, NULL);
        watch.has_thread = false;
    } else if (is_compiling && !watch.has_thread) {
        watch.has_thread = pthread_create(&watch.thread, NULL, keep_time, NULL) == 0;
    }
    pthread_mutex_unlock(&watch.turns);
}

tj_progress compile_progress(bool verbose) {
    return verbose || isatty(STDERR_FILENO) ? hear : NULL;
}
