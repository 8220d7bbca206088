/* Two small probes, run on all threads at once. The build lets this file fuse multiplies and adds. */
#include "cli/output/peaks.h"

#include "cli/clock.h"
#include "cli/report.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum { CHAINS = 12, STEPS = 2000000, TRIES = 4, MOST_THREADS = 1024, READ_BYTES = 256 << 20 };

/* Each returns how much work it did, and leaves its result where it cannot be optimised away. */
typedef struct Probe {
    double (*run)(struct Probe *probe);
    const uint64_t *words;
    size_t count;
    volatile float result;
    double work;
} Probe;

#define DEFINE_ARITHMETIC(name, bytes)                                                                     \
    static double name(Probe *probe) {                                                                     \
        typedef float Vector __attribute__((vector_size(bytes)));                                          \
        Vector sums[CHAINS], factor = (Vector){0} + (probe->result + 0.5F);                                \
        for (int i = 0; i < CHAINS; i++)                                                                   \
            sums[i] = factor + (float)i;                                                                   \
        for (int step = 0; step < STEPS; step++)                                                           \
            _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + factor; \
        for (int i = 1; i < CHAINS; i++)                                                                   \
            sums[0] += sums[i];                                                                            \
        probe->result = sums[0][0] * 0;                                                                    \
        return 2.0 * STEPS * CHAINS * (bytes) / sizeof(float);                                             \
    }

DEFINE_ARITHMETIC(narrow_arithmetic, 16)
#ifdef __x86_64__
__attribute__((target("avx2,fma"))) DEFINE_ARITHMETIC(avx2_arithmetic, 32) __attribute__((target("avx512f")))
DEFINE_ARITHMETIC(avx512_arithmetic, 64)
#endif

    static double read_memory(Probe *probe) {
    enum { WORDS_A_LINE = 8 };
    uint64_t sum = 0;
    for (size_t i = 0; i < probe->count; i += WORDS_A_LINE)
        sum += probe->words[i];
    probe->result = (float)sum;
    return (double)(probe->count * sizeof(uint64_t));
}

static void *run_probe(void *user) {
    Probe *probe = user;
    probe->work = probe->run(probe);
    return NULL;
}

/* In billions a second. */
static double best_rate(Probe *probes, int threads, double (*run)(Probe *)) {
    double best = 0;
    for (int attempt = 0; attempt < TRIES; attempt++) {
        pthread_t helpers[MOST_THREADS];
        for (int i = 0; i < threads; i++)
            probes[i].run = run;
        double start = now_seconds();
        int started = 1;
        while (started < threads && pthread_create(&helpers[started], NULL, run_probe, &probes[started]) == 0)
            started++;
        run_probe(probes);
        for (int i = 1; i < started; i++)
            pthread_join(helpers[i], NULL);
        best = fmax(best, started * probes->work / (now_seconds() - start) * 1e-9);
    }
    return best;
}

Peaks measure_peaks(int threads) {
    cpu_set_t allowed;
    if (threads == 0) threads = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    double (*arithmetic)(Probe *) = narrow_arithmetic;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) arithmetic = avx2_arithmetic;
    if (__builtin_cpu_supports("avx512f")) arithmetic = avx512_arithmetic;
#endif
    Probe *probes = NEW(Probe, threads);
    Peaks peaks = {best_rate(probes, threads, arithmetic), NAN};
    uint64_t *words = malloc(READ_BYTES);
    if (!words) return peaks;
    memset(words, 1, READ_BYTES);
    size_t each = READ_BYTES / sizeof *words / (size_t)threads;
    for (int i = 0; i < threads; i++)
        probes[i] = (Probe){.words = words + (size_t)i * each, .count = each};
    peaks.gigabytes_per_second = best_rate(probes, threads, read_memory);
    free(words);
    return peaks;
}
