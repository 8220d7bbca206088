/* Launches are noted down, and sent to the GPU in batches. A batch with the same kernels as an earlier one
 * goes as that one's CUDA graph, in which only the nodes whose arguments differ are updated. So a steady call
 * is one launch, and control flow, new pointers and new sizes need no rules of their own. */
#pragma once

#include "jit/cuda/compile.h"

/* An argument of a kernel. */
typedef union Word {
    const void *pointer;
    int64_t number;
} Word;

typedef struct Noted {
    const CudaCode *code;
    unsigned blocks;
    int first_word, word_count;
} Noted;

typedef struct Batch {
    VEC(Noted) launches;
    VEC(Word) words;
} Batch;

typedef struct Replay {
    Batch batch;
    VEC(CudaNode *) nodes;
    CudaGraph *graph; /* NULL until the batch has come twice */
    CudaGraphInstance *instance;
    uint64_t last_use;
} Replay;

enum { MOST_REPLAYS = 16 };

/* Start with the GPU and the arena's Env, which takes the errors. The GPU's context is current in all of
 * these. */
typedef struct Replayer {
    Gpu *gpu;
    Arena arena;
    Batch pending;
    VEC(void *) arguments;
    Replay replays[MOST_REPLAYS];
    uint64_t clock;
} Replayer;

/* Returns room for the launch's arguments, to be filled in before the next call. */
Word *replayer_note(Replayer *r, CudaStream *stream, const CudaCode *code, int64_t blocks, int word_count);
bool replayer_send(Replayer *r, CudaStream *stream);
void replayer_discard(Replayer *r);
void replayer_free(Replayer *r);
