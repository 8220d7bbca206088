/* The weights file: a header, then each buffer that a call reads and never writes, as its kernels want it. */
#include "jit/aot/build.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { WEIGHTS_VERSION = 1 };

static void add_piece(AotBuild *build, const void *bytes, size_t size) {
    if (size) VEC_PUSH(&build->arena, &build->pieces, (WeightsPiece){bytes, size});
    build->facts.weights.size += size;
}

static void add_padding(AotBuild *build) {
    static const char zeros[TJ_AOT_WEIGHTS_ALIGNMENT];
    int64_t size = (int64_t)build->facts.weights.size;
    add_piece(build, zeros, (size_t)(round_up(size, TJ_AOT_WEIGHTS_ALIGNMENT) - size));
}

static void add_buffer(AotBuild *build, int id, const void *bytes) {
    const ProgramBuffer *buffer = program_buffer(build->flat.program, id);
    build->weight_offsets[id] = build->facts.weights.size;
    add_piece(build, bytes, (size_t)(buffer->count.constant * buffer->element_size));
    add_padding(build);
}

static void add_if_fixed(AotBuild *build, void *const *fixed, int id) {
    if (id != NONE && fixed[id] && !build->weight_offsets[id]) add_buffer(build, id, fixed[id]);
}

/* In the order of their use, so a first call reads the file from its start to its end. */
static void add_fixed_buffers(AotBuild *build, void *const *fixed) {
    const Program *program = build->flat.program;
    for (int i = program->first_call_step; i < program->steps.count; i++) {
        const ProgramStep *step = program_step(program, i);
        add_if_fixed(build, fixed, step->from);
        FOR_EACH_ITEM (ProgramLaunch, launch, program, step->launches)
            FOR_EACH_ITEM (ProgramArgument, argument, program, launch->arguments)
                add_if_fixed(build, fixed, argument->buffer);
    }
}

bool weights_file_lay_out(AotBuild *build, void *const *fixed, Array *const *state) {
    const Program *program = build->flat.program;
    WeightsHeader *header = &build->facts.weights;
    *header = (WeightsHeader){{'T', 'J', 'W', 'E', 'I', 'G', 'H', 'T'}, WEIGHTS_VERSION, sizeof *header};
    build->weight_offsets = ARENA_NEW(&build->arena, uint64_t, (size_t)program->buffers.count);
    if (!build->weight_offsets) return false;
    add_padding(build);
    for (int i = 0; i < program->inputs.count; i++)
        if (build->input_is_state[i]) add_buffer(build, program_input(program, i)->buffer, state[i]->data);
    add_fixed_buffers(build, fixed);

    XXH64_state_t digest;
    XXH64_reset(&digest, 0);
    for (int i = 0; i < build->pieces.count; i++)
        XXH64_update(&digest, build->pieces.at[i].bytes, build->pieces.at[i].size);
    header->digest = XXH64_digest(&digest);
    return !env_failed(build->env);
}

bool weights_file_write(const AotBuild *build, FileWriter *file) {
    bool written = file_write(file, &build->facts.weights, sizeof build->facts.weights);
    for (int i = 0; written && i < build->pieces.count; i++)
        written = file_write(file, build->pieces.at[i].bytes, build->pieces.at[i].size);
    return written;
}
