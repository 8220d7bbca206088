/* Work that has been asked for and not done. It runs as late as it may, and the newest first, which is the
 * order least kind to a missing dependency. */
#include "tests/cuda/stand_in/machine.h"

#include <stdlib.h>

static Work *oldest, **end = &oldest;
static long pushed;

long stream_push(const void *stream, Work *work) {
    work->next = NULL;
    work->stream = stream;
    work->number = ++pushed;
    *end = work;
    end = &work->next;
    return pushed;
}

static const Work *find(long number) {
    const Work *work = oldest;
    while (work && work->number < number)
        work = work->next;
    return work && work->number == number ? work : NULL;
}

/* Runs the stream's work up to that of this number, each after what it follows. */
static void run_up_to(const void *stream, long number) {
    for (;;) {
        Work **link = &oldest;
        while (*link && (*link)->stream != stream)
            link = &(*link)->next;
        Work *work = *link;
        if (!work || work->number > number) return;
        const Work *before = find(work->after);
        if (before) {
            run_up_to(before->stream, before->number);
            continue;
        }
        *link = work->next;
        if (!*link) end = link;
        if (work->run) work->run(work);
        free(work);
    }
}

void stream_finish(const void *stream) {
    run_up_to(stream, pushed);
}

void streams_finish_all(void) {
    while (oldest) {
        const Work *newest = oldest;
        while (newest->next)
            newest = newest->next;
        stream_finish(newest->stream);
    }
}
