/* Finding the host's instruction set. LLVM is not asked, since a warm cache never loads it; and code is made
 * for a level of the architecture rather than for one chip, so that machines can share a cache. */
#include "jit/cpu/machine.h"

#include <string.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

enum { USUAL_LEVEL2_BYTES = 512 << 10 };

#define X86 "x86_64-unknown-linux-gnu"
#define ARM "aarch64-unknown-linux-gnu"

enum { SSE2, SSE4, AVX2, AVX512, NEON, NEON_DOT };

static const Level levels[] = {
    [SSE2] = {"x86-64", "sse2", {X86, "x86-64", 16, 16, false, false, USUAL_LEVEL2_BYTES, 4}},
    [SSE4] = {"x86-64-v2",
              "sse2",
              {X86, "x86-64-v2", 16, 16, false, true, USUAL_LEVEL2_BYTES, 4, BYTES_SATURATING},
              {0x00982201, 0, 0x01}},
    [AVX2] = {"x86-64-v3",
              "avx2",
              {X86, "x86-64-v3", 32, 16, true, true, USUAL_LEVEL2_BYTES, 8, BYTES_SATURATING},
              {0x3cd83201, 0x00000128, 0x21, 0x06}},
    [AVX512] = {"x86-64-v4",
                "avx512",
                {X86, "x86-64-v4", 64, 32, true, true, 2 * USUAL_LEVEL2_BYTES, 16, BYTES_SATURATING},
                {0x3cd83201, 0xd0030128, 0x21, 0xe6}},
    [NEON] = {"aarch64", "neon", {ARM, "generic", 16, 32, true, true, USUAL_LEVEL2_BYTES}},
    [NEON_DOT] = {"aarch64-dotprod",
                  "neon",
                  {ARM, "generic", 16, 32, true, true, USUAL_LEVEL2_BYTES, 4, BYTES_SIGNED, "+dotprod"},
                  {.dot_product = true}},
};

static int host_level(void) {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2"))
        return SSE2;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                __builtin_cpu_supports("avx512cd");
    return wide ? AVX512 : AVX2;
#elif defined(__aarch64__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? NEON_DOT : NEON;
#else
    return -1;
#endif
}

/* VNNI multiplies narrow integers and adds them to a sum in one instruction. */
static const char *host_vnni(const Level *level) {
#if defined(__x86_64__)
    enum { EXTENDED_FEATURES = 7, AVX_VNNI = 1 << 4 };
    if (level == &levels[AVX512] && __builtin_cpu_supports("avx512vnni")) return "+avx512vnni";
    unsigned a = 0, b, c, d;
    if (level == &levels[AVX2] && __get_cpuid_count(EXTENDED_FEATURES, 1, &a, &b, &c, &d) && (a & AVX_VNNI))
        return "+avxvnni";
#endif
    (void)level;
    return NULL;
}

const Level *machine_level(Env *env, const char *name) {
    if (!name && host_level() >= 0) return &levels[host_level()];
    for (int i = 0; name && i < COUNT_OF(levels); i++)
        if (strcmp(levels[i].name, name) == 0) return &levels[i];
    if (name)
        env_fail(env, TJ_ERROR_ARGUMENT,
                 "the target \"%s\" is none of x86-64, x86-64-v2, x86-64-v3, x86-64-v4, aarch64 and "
                 "aarch64-dotprod",
                 name);
    else
        env_fail(env, TJ_ERROR_BACKEND, "the CPU back end runs on x86-64 and AArch64 only");
    return NULL;
}

bool level_is_x86(const Level *level) {
    return level < &levels[NEON];
}

const char *level_base_cpu(const Level *level) {
    return levels[level_is_x86(level) ? SSE2 : NEON].machine.cpu;
}

bool machine_for_host(Machine *machine, Env *env, const char *vectors) {
    const Level *host = machine_level(env, NULL), *wanted = vectors ? levels : host,
                *end = levels + COUNT_OF(levels);
    if (!host) return false;
    while (vectors && wanted < end && strcmp(wanted->vectors, vectors) != 0)
        wanted++;
    if (wanted == end)
        return env_fail(env, TJ_ERROR_ARGUMENT, "vectors \"%s\" are none of sse2, avx2, avx512 and neon",
                        vectors);
    /* Where the host lacks the instructions, LLVM splits or widens the vectors into its own. */
    const Level *level = level_is_x86(host) && wanted < host ? wanted : host;
    *machine = level->machine;
    if (host_vnni(level)) {
        machine->extensions = host_vnni(level);
        machine->byte_products = BYTES_UNSIGNED;
    }
    machine->vector_bytes = wanted->machine.vector_bytes;
    machine->vector_registers = wanted->machine.vector_registers;
    machine->level2_bytes = USUAL_LEVEL2_BYTES;
#ifdef _SC_LEVEL2_CACHE_SIZE
    if (sysconf(_SC_LEVEL2_CACHE_SIZE) >= 2L * USUAL_LEVEL2_BYTES) machine->level2_bytes *= 2;
#endif
    return true;
}
