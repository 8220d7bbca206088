/* A kernel's name and parameters, around its body. */
#include "jit/cuda/source.h"

#include "cuda_sources.h"
#include "jit/cuda/writer.h"
#include "support/hash.h"

#include <inttypes.h>

enum { COPY_THREADS = 256 /* as in copy.cuh */ };

static bool is_written(const Kernel *k, const Buffer *buffer) {
    for (int i = 0; i < k->stores.count; i++)
        if (k->stores.at[i]->buffer == buffer) return true;
    return false;
}

static void put_parameters(Text *text, const Kernel *k, const Signature *signature) {
    const char *comma = "";
    for (int i = 0; i < k->buffers.count; i++, comma = ", ")
        /* An update in place knows one memory by two names. */
        text_format(text, "%s%s%s *%sb%d", comma, is_written(k, k->buffers.at[i]) ? "" : "const ",
                    element_type_name(k->buffers.at[i]->dtype), k->updated ? "" : "__restrict__ ", i);
    for (int i = 0; i < k->slots.count; i++, comma = ", ")
        text_format(text, "%si64 s%d", comma, i);
    if (signature->checks) text_format(text, "%su64 *failure, i64 step_number", comma);
}

static void write_body(Writer *w) {
    switch (w->schedule->kind) {
    case SCHEDULE_PRODUCT: write_product(w); break;
    case SCHEDULE_ATTENTION: write_attention(w); break;
    default: write_spread(w);
    }
}

static const char *kind_name(const Schedule *schedule) {
    if (schedule->kind != SCHEDULE_SPREAD)
        return schedule->kind == SCHEDULE_PRODUCT ? "product" : "attention";
    if (schedule->spread.sorted) return "scatter";
    return schedule->spread.lanes > 1 ? "reduce" : "map";
}

bool kernel_source(Kernel *k, KernelSource *source) {
    if (k->routine) {
        *source = *(const KernelSource *)k->plan;
        return true;
    }
    Env *env = k->arena->env;
    const Schedule *schedule = k->plan;
    Text body = {.env = env}, rest = {.env = env};
    Writer w = {k,
                schedule,
                &body,
                .depth = 1,
                .written_at = ARENA_NEW(k->arena, int, (size_t)k->exprs.count),
                .expr_count = k->exprs.count,
                .live = kernel_live(k)};
    if (!w.written_at) return false;
    write_body(&w);
    Signature signature = {schedule->threads, schedule->shared_bytes, w.checks};
    put_parameters(&rest, k, &signature);
    text_format(&rest, ") {\n%s}\n", text_string(&body));
    Digest digest = digest_bytes(text_string(&rest), rest.length);
    const char *name =
        phrase(&w, "%s_%016" PRIx64 "%016" PRIx64, kind_name(schedule), digest.high, digest.low);
    *source = (KernelSource){name,
                             phrase(&w, "\nextern \"C\" __global__ void __launch_bounds__(%d) %s(\n    %s",
                                    schedule->threads, name, text_string(&rest)),
                             schedule->kind == SCHEDULE_SPREAD ? 0 : PRELUDE_TILES, signature};
    text_free(&body);
    text_free(&rest);
    return !env_failed(env);
}

bool copy_kernel_source(Arena *arena, KernelSource *source) {
    *source =
        (KernelSource){"copy_bytes", embedded_bytes(arena, &copy_cuh), .signature.threads = COPY_THREADS};
    return source->definition != NULL;
}

void put_prelude(Text *text, int preludes) {
    text_put_embedded(text, &scalars_cuh);
    if (preludes & PRELUDE_TILES) {
        text_put_embedded(text, &slices_cuh);
        text_put_embedded(text, &warps_cuh);
        text_put_embedded(text, &tiles_cuh);
        text_put_embedded(text, &attention_cuh);
    }
    if (preludes & PRELUDE_ROUTINES) {
        text_put_embedded(text, &sort_cuh);
        text_put_embedded(text, &scan_cuh);
        text_put_embedded(text, &search_cuh);
        text_put_embedded(text, &suppress_cuh);
    }
}
