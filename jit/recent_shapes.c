#include "jit/recent_shapes.h"

int64_t recent_shapes_add(RecentShapes *recent, uint64_t shape, uint64_t size_class) {
    int64_t time = atomic_fetch_add_explicit(&recent->clock, 1, memory_order_relaxed) + 1;
    atomic_store_explicit(&recent->shapes[time % RECENT_CALLS], shape, memory_order_relaxed);
    atomic_store_explicit(&recent->classes[time % RECENT_CALLS], size_class, memory_order_relaxed);
    return time;
}

Recurrence recurrence_of(const RecentShapes *recent, uint64_t shape_or_class) {
    Recurrence found = {0};
    int64_t now = recent->clock;
    uint64_t later_shape = 0;
    for (int64_t time = now; time > 0 && time > now - RECENT_CALLS; time--) {
        uint64_t shape = recent->shapes[time % RECENT_CALLS];
        if (shape != shape_or_class && recent->classes[time % RECENT_CALLS] != shape_or_class) continue;
        if (found.calls == 0) found.last_time = time;
        if (found.calls == now - time) found.in_a_row++;
        if (found.calls > 0 && shape != later_shape) found.changes++;
        found.calls++;
        found.first_time = time;
        later_shape = shape;
    }
    return found;
}
