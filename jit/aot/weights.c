/* The weights file: a header, then each buffer that a call reads and never writes, as its kernels want it. */
#include "jit/aot/build.h"
#include "support/integers.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { WEIGHTS_VERSION = 1 };

static void add_piece(AotBuild *build, const void *bytes, size_t size) {
    if (size) VEC_PUSH(&build->arena, &build->weights.pieces, (WeightsPiece){bytes, size});
    build->weights.header.size += size;
}

static void add_padding(AotBuild *build) {
    static const char zeros[TJ_AOT_WEIGHTS_ALIGNMENT];
    int64_t size = (int64_t)build->weights.header.size;
    add_piece(build, zeros, (size_t)(round_up(size, TJ_AOT_WEIGHTS_ALIGNMENT) - size));
}

static void add_buffer(AotBuild *build, const Buffer *buffer, const void *bytes) {
    build->weights.offsets[buffer->id] = build->weights.header.size;
    add_piece(build, bytes, (size_t)buffer->count.constant * tj_dtype_size(buffer->dtype));
    add_padding(build);
}

typedef struct Gathering {
    AotBuild *build;
    void *const *fixed;
} Gathering;

static void gather(const Gathering *g, const Buffer *buffer) {
    if (buffer && (buffer->kind == BUFFER_CONSTANT || buffer->kind == BUFFER_PREPARED) &&
        !g->build->weights.offsets[buffer->id])
        add_buffer(g->build, buffer, g->fixed[buffer->id]);
}

/* In the order of their use, so a first call reads the file from its start to its end. */
static bool gather_step(void *user, Step *step) {
    gather(user, step->from);
    for (int i = 0; i < step->launches.count; i++)
        for (int j = 0; j < step->launches.at[i].buffers.count; j++)
            gather(user, step->launches.at[i].buffers.at[j]);
    return true;
}

bool weights_lay_out(AotBuild *build, void *const *fixed, Array *const *state) {
    const Program *program = build->program;
    Weights *weights = &build->weights;
    weights->header =
        (WeightsHeader){{'T', 'J', 'W', 'E', 'I', 'G', 'H', 'T'}, WEIGHTS_VERSION, sizeof(WeightsHeader)};
    weights->offsets = ARENA_NEW(&build->arena, size_t, (size_t)program->buffers.count);
    if (!weights->offsets) return false;
    add_padding(build);
    for (int i = 0; i < program->inputs.count; i++)
        if (build->input_is_state[i]) add_buffer(build, program->inputs.at[i].buffer, state[i]->data);
    steps_each(&program->steps, gather_step, &(Gathering){build, fixed});

    XXH64_state_t digest;
    XXH64_reset(&digest, 0);
    for (int i = 0; i < weights->pieces.count; i++)
        XXH64_update(&digest, weights->pieces.at[i].bytes, weights->pieces.at[i].size);
    weights->header.digest = XXH64_digest(&digest);
    return !env_failed(build->env);
}

bool weights_write(const Weights *weights, FileWriter *file) {
    bool written = file_write(file, &weights->header, sizeof weights->header);
    for (int i = 0; written && i < weights->pieces.count; i++)
        written = file_write(file, weights->pieces.at[i].bytes, weights->pieces.at[i].size);
    return written;
}
