/* A pool of threads that share out the tasks of one loop at a time. Between loops they spin for a moment, so
 * that the kernels of one call need no wake-up, and then sleep. */
#pragma once

#include "runtime/shares.h"
#include "support/env.h"

#include <tracejit/context.h>

typedef struct Pool Pool;

/* The size counts the caller. Threads start on first use, and again in a forked child; if the system refuses,
 * the pool does with fewer. */
Pool *pool_new(Env *env, int size);
/* One that has no threads, and hands each loop to the embedding program's. Any number of callers can use it
 * at once. */
Pool *pool_borrow(Env *env, int size, tj_parallel_for parallel_for, void *user);
void pool_free(Pool *pool);
int pool_size(const Pool *pool);

/* Returns when all tasks are done. Threads take `grain` tasks at a time. While another caller has the pool,
 * the caller does them all, as thread 0. */
void pool_run(Pool *pool, TaskFunction work, void *user, int64_t tasks, int64_t grain);
/* The same as a tj_parallel_for. */
void pool_parallel_for(void *pool, void (*task)(void *job, int index), void *job, int count);
/* Whether the workers are spinning, so that using them costs next to nothing. */
bool pool_is_awake(const Pool *pool);
