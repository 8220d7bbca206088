/* The shapes of the last calls that had no code of their own, each known by a hash. Any number of threads can
 * use it at once, without a lock; one may then miss another's call, which at worst delays a compile. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum { RECENT_CALLS = 64 };

typedef struct RecentShapes {
    atomic_llong clock; /* counts those calls */
    atomic_ullong shapes[RECENT_CALLS], classes[RECENT_CALLS];
} RecentShapes;

/* How a shape, or a size class, occurs among the recent calls. Times are the clock's. */
typedef struct Recurrence {
    int calls;
    int in_a_row; /* of those, up to the latest call */
    int changes;  /* from one shape to another, within a class */
    int64_t first_time, last_time;
} Recurrence;

/* Returns the call's time, which is 1 for the first. */
int64_t recent_shapes_add(RecentShapes *recent, uint64_t shape, uint64_t size_class);
Recurrence recurrence_of(const RecentShapes *recent, uint64_t shape_or_class);
