/* The parts of the CPU back end, put together. */
#include "jit/cpu/target.h"

#include "jit/cpu/library.h"
#include "jit/shared.h"

enum { LEAST_SPLIT_BYTES = 256 << 10, BLOCK_ELEMENTS = 1 << 20 /* a few of which fit the last cache */ };

static bool keeps(const LoweringTarget *target, const Node *node) {
    return node->op == OP_SOFTMAX ? cpu_keeps_softmax(target, node) : cpu_keeps(target, node);
}

static void lower_kept(const LoweringTarget *target, struct Lowering *l, const Node *node,
                       const struct Storage *to) {
    if (node->op == OP_SOFTMAX)
        cpu_lower_softmax(l, node, to);
    else
        cpu_lower_kept(target, l, node, to);
}

/* Winograd's algorithm saves more than bytes do on x86, and less than NEON's dot product. */
static void describe_integer_products(const LoweringTarget *target, PassOptions *options) {
    options->byte_products = machine_of(target)->byte_products;
    if (options->byte_products != BYTES_SIGNED) options->prefers_int16 = cpu_suits_integer_winograd;
}

bool cpu_target_init(CpuTarget *cpu, Env *env, Jit *jit, const CompileOptions *options) {
    cpu->target =
        (Target){.lowering = {cpu_adapt, cpu_contract, cpu_schedule, options->exact, keeps, lower_kept,
                              .fuse_gates = cpu_fuse_gates, .algorithms = cpu_algorithms, .calls_host = true,
                              .describe_integer_products = describe_integer_products,
                              .least_split_bytes = LEAST_SPLIT_BYTES, .block_elements = BLOCK_ELEMENTS,
                              .packs_live_weights = options->packs_live_weights},
                 .device = cpu_device(jit ? jit->pool : NULL, jit ? jit->cpu_functions : kernel_library),
                 .jit = jit,
                 .describe = cpu_describe,
                 .load = cpu_load,
                 .drop_compiler_pages = cpu_drop_compiler_pages,
                 .list = cpu_list};
    const Machine *machine = &cpu->machine;
    if (!machine_for_host(&cpu->machine, env, options->vectors)) return false;
    label_append(&cpu->target.identity, "%s %s, %d registers of %d bytes, a cache of %lld%s", machine->triple,
                 machine->cpu, machine->vector_registers, machine->vector_bytes,
                 (long long)machine->level2_bytes, options->exact ? ", exact" : "");
    if (machine->extensions) label_append(&cpu->target.identity, ", %s", machine->extensions);
    if (options->packs_live_weights) label_append(&cpu->target.identity, ", live");
    return true;
}
