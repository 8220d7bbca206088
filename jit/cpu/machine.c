/* Finding the host's instruction set. LLVM is not asked, since a warm cache never loads it; and code is made
 * for a level of the architecture rather than for one chip, so that machines can share a cache. */
#include "jit/cpu/machine.h"

#include <string.h>
#include <unistd.h>

enum { USUAL_LEVEL2_BYTES = 512 << 10 };

typedef struct NamedMachine {
    const char *vectors;
    Machine machine;
} NamedMachine;

#define X86 "x86_64-unknown-linux-gnu"

enum { SSE2, AVX2, AVX512, NEON };

static const NamedMachine machines[] = {
    [SSE2] = {"sse2", {X86, "x86-64", 16, 16, false, false}},
    [AVX2] = {"avx2", {X86, "x86-64-v3", 32, 16, true, true}},
    [AVX512] = {"avx512", {X86, "x86-64-v4", 64, 32, true, true}},
    [NEON] = {"neon", {"aarch64-unknown-linux-gnu", "generic", 16, 32, true, true}},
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
    return NEON;
#else
    return -1;
#endif
}

bool machine_for_host(Machine *machine, Env *env, const char *vectors) {
    int host = host_level(), wanted = vectors ? 0 : host;
    if (host < 0) return env_fail(env, TJ_ERROR_BACKEND, "the CPU back end runs on x86-64 and AArch64 only");
    while (vectors && wanted < COUNT_OF(machines) && strcmp(machines[wanted].vectors, vectors) != 0)
        wanted++;
    if (wanted == COUNT_OF(machines))
        return env_fail(env, TJ_ERROR_ARGUMENT, "vectors \"%s\" are none of sse2, avx2, avx512 and neon",
                        vectors);
    /* Where the host lacks the instructions, LLVM splits or widens the vectors into its own. */
    *machine = machines[host != NEON && wanted < host ? wanted : host].machine;
    machine->vector_bytes = machines[wanted].machine.vector_bytes;
    machine->vector_registers = machines[wanted].machine.vector_registers;
    machine->level2_bytes = USUAL_LEVEL2_BYTES;
#ifdef _SC_LEVEL2_CACHE_SIZE
    if (sysconf(_SC_LEVEL2_CACHE_SIZE) >= 2L * USUAL_LEVEL2_BYTES) machine->level2_bytes *= 2;
#endif
    return true;
}
