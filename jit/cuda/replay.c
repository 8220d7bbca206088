/* Batches of launches, and the CUDA graphs that are kept for them. */
#include "jit/cuda/replay.h"

#include "support/integers.h"

#include <string.h>

enum {
    MOST_BATCHED = 4096,   /* so that a long loop takes bounded memory */
    MOST_BLOCKS = 1 << 22, /* kernels loop over the rest */
};

static bool driver_did(const Replayer *r, CudaResult result, const char *doing) {
    return gpu_ok(r->gpu, r->arena.env, result, doing);
}

Word *replayer_note(Replayer *r, CudaStream *stream, const CudaCode *code, int64_t blocks, int word_count) {
    Batch *batch = &r->pending;
    if (batch->launches.count == MOST_BATCHED && !replayer_send(r, stream)) return NULL;
    Noted noted = {code, (unsigned)min_int(blocks, MOST_BLOCKS), batch->words.count, word_count};
    if (!VEC_RESERVE(&r->arena, &r->arguments, word_count + 1) ||
        !VEC_RESERVE(&r->arena, &batch->words, batch->words.count + word_count + 1) ||
        !VEC_PUSH(&r->arena, &batch->launches, noted))
        return NULL;
    batch->words.count += word_count;
    return batch->words.at + noted.first_word;
}

/* Valid until the next one. */
static CudaLaunch describe(Replayer *r, int index) {
    const Noted *noted = &r->pending.launches.at[index];
    const Signature *signature = &noted->code->signature;
    for (int i = 0; i < noted->word_count; i++)
        r->arguments.at[i] = &r->pending.words.at[noted->first_word + i];
    return (CudaLaunch){noted->code->function,
                        {noted->blocks, 1, 1},
                        {(unsigned)signature->threads, 1, 1},
                        (unsigned)signature->shared_bytes,
                        r->arguments.at};
}

static bool launch_each(Replayer *r, CudaStream *stream) {
    for (int i = 0; i < r->pending.launches.count; i++) {
        CudaLaunch launch = describe(r, i);
        if (!driver_did(r,
                        r->gpu->driver.launch(launch.function, launch.grid[0], 1, 1, launch.block[0], 1, 1,
                                              launch.shared_bytes, stream, launch.arguments, NULL),
                        "launching a kernel"))
            return false;
    }
    return true;
}

static bool same_kernels(const Batch *a, const Batch *b) {
    if (a->launches.count != b->launches.count) return false;
    for (int i = 0; i < a->launches.count; i++)
        if (a->launches.at[i].code != b->launches.at[i].code) return false;
    return true;
}

static bool same_launch(const Batch *a, const Batch *b, int index) {
    const Noted *noted = &a->launches.at[index];
    for (int i = noted->first_word; i < noted->first_word + noted->word_count; i++)
        if (a->words.at[i].number != b->words.at[i].number) return false;
    return noted->blocks == b->launches.at[index].blocks;
}

static void forget(const Replayer *r, Replay *replay) {
    if (replay->instance) r->gpu->driver.free_instance(replay->instance);
    if (replay->graph) r->gpu->driver.free_graph(replay->graph);
    replay->instance = NULL;
    replay->graph = NULL;
    replay->batch.launches.count = 0;
}

static bool remember(Replayer *r, Replay *replay) {
    const Batch *from = &r->pending;
    Batch *to = &replay->batch;
    if (!VEC_RESERVE(&r->arena, &to->launches, from->launches.count) ||
        !VEC_RESERVE(&r->arena, &to->words, from->words.count + 1) ||
        !VEC_RESERVE(&r->arena, &replay->nodes, from->launches.count))
        return false;
    memcpy(to->launches.at, from->launches.at, (size_t)from->launches.count * sizeof(Noted));
    memcpy(to->words.at, from->words.at, (size_t)from->words.count * sizeof(Word));
    to->launches.count = from->launches.count;
    return true;
}

/* A chain, since the arena's buffers share room on the assumption that steps run in order. */
static bool build_graph(Replayer *r, Replay *replay) {
    const Driver *driver = &r->gpu->driver;
    const char *doing = "building a CUDA graph";
    CudaNode **nodes = replay->nodes.at;
    if (!driver_did(r, driver->new_graph(&replay->graph, 0), doing)) return false;
    for (int i = 0; i < r->pending.launches.count; i++) {
        CudaLaunch launch = describe(r, i);
        if (!driver_did(r,
                        driver->add_node(&nodes[i], replay->graph, i ? &nodes[i - 1] : NULL, i > 0, &launch),
                        doing))
            return false;
    }
    return driver_did(r, driver->instantiate(&replay->instance, replay->graph, 0), doing) &&
           remember(r, replay);
}

static bool update_graph(Replayer *r, Replay *replay) {
    bool changed = false;
    for (int i = 0; i < r->pending.launches.count; i++) {
        if (same_launch(&r->pending, &replay->batch, i)) continue;
        CudaLaunch launch = describe(r, i);
        if (!driver_did(r, r->gpu->driver.update_node(replay->instance, replay->nodes.at[i], &launch),
                        "updating a CUDA graph"))
            return false;
        changed = true;
    }
    return !changed || remember(r, replay);
}

static bool send_batch(Replayer *r, CudaStream *stream) {
    Replay *replay = NULL, *oldest = &r->replays[0];
    for (Replay *other = r->replays; !replay && other < r->replays + MOST_REPLAYS; other++) {
        if (same_kernels(&r->pending, &other->batch)) replay = other;
        if (other->last_use < oldest->last_use) oldest = other;
    }
    (replay ? replay : oldest)->last_use = ++r->clock;
    if (!replay) {
        forget(r, oldest);
        return remember(r, oldest) && launch_each(r, stream);
    }
    if (replay->instance ? update_graph(r, replay) : build_graph(r, replay))
        return driver_did(r, r->gpu->driver.launch_graph(replay->instance, stream), "launching a CUDA graph");
    forget(r, replay);
    return false;
}

bool replayer_send(Replayer *r, CudaStream *stream) {
    bool sent = r->pending.launches.count > 1 ? send_batch(r, stream) : launch_each(r, stream);
    replayer_discard(r);
    return sent;
}

void replayer_discard(Replayer *r) {
    r->pending.launches.count = r->pending.words.count = 0;
}

void replayer_free(Replayer *r) {
    for (int i = 0; i < MOST_REPLAYS; i++)
        forget(r, &r->replays[i]);
    arena_free(&r->arena);
}
