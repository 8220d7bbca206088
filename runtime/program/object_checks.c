#include "runtime/program/object.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(uint32_t bits, uint32_t wanted) {
    return (bits & wanted) == wanted;
}

/* Only kernels use more than the first level's instructions, so this runs on any x86-64 processor. */
static bool processor_has(const ProcessorFeatures *wanted) {
    uint32_t eax, ebx, ecx, edx;
    __cpuid_count(1, 0, eax, ebx, ecx, edx);
    if (!has_all(ecx, wanted->basic)) return false;
    __cpuid_count(7, 0, eax, ebx, ecx, edx);
    if (!has_all(ebx, wanted->structured)) return false;
    __cpuid_count(0x80000001, 0, eax, ebx, ecx, edx);
    if (!has_all(ecx, wanted->extended)) return false;
    /* The levels that need the system to save their registers have xgetbv among their basic features. */
    if (!wanted->saved_registers) return true;
    __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    return has_all(eax, wanted->saved_registers);
}
#elif defined(__aarch64__)
/* Linux answers for this register, which a program may not read itself. */
static bool processor_has(const ProcessorFeatures *wanted) {
    enum { DOT_PRODUCT_FIELD = 44, FIELD_MASK = 0xf };
    uint64_t fields = 0;
    if (wanted->dot_product) __asm__ volatile("mrs %0, ID_AA64ISAR0_EL1" : "=r"(fields));
    return (fields >> DOT_PRODUCT_FIELD & FIELD_MASK) >= wanted->dot_product;
}
#else
static bool processor_has(const ProcessorFeatures *wanted) {
    return wanted->basic == 0 && !wanted->dot_product;
}
#endif

bool check_processor(Stepper *s, const Object *object) {
    return processor_has(&object->facts->features) ||
           stepper_fail(s, (tj_status)TJ_AOT_ERROR_PROCESSOR,
                        "the object is for %s, which this processor cannot run", object->model->target);
}

bool check_alignment(Stepper *s, const char *name, const void *data, size_t alignment) {
    return (uintptr_t)data % alignment == 0 ||
           stepper_fail(s, TJ_ERROR_ARGUMENT, "%s: the data is not aligned to %zu bytes", name, alignment);
}

#define WRONG_WEIGHTS ((tj_status)TJ_AOT_ERROR_WEIGHTS)

static bool refuse_missing_weights(Stepper *s) {
    return stepper_fail(s, WRONG_WEIGHTS,
                        "the weights are missing, or are not a file that `tracejit compile` wrote");
}

static bool refuse_damaged_weights(Stepper *s) {
    return stepper_fail(s, WRONG_WEIGHTS, "the weights are damaged: they do not match their digest");
}

bool check_weights_header(Stepper *s, const Object *object, const tj_aot_call *call) {
    const WeightsHeader *given = call->weights, *own = &object->facts->weights;
    if (!given || call->weights_size < sizeof *given) return refuse_missing_weights(s);
    if (!check_alignment(s, "the weights", given, TJ_AOT_WEIGHTS_ALIGNMENT)) return false;
    for (size_t i = 0; i < sizeof own->magic; i++)
        if (given->magic[i] != own->magic[i]) return refuse_missing_weights(s);
    if (given->digest != own->digest)
        return stepper_fail(s, WRONG_WEIGHTS,
                            "the weights belong to another object: their digest is %016llx, and not %016llx",
                            (unsigned long long)given->digest, (unsigned long long)own->digest);
    if (call->weights_size != own->size)
        return stepper_fail(s, WRONG_WEIGHTS, "the weights have %zu bytes, and not %zu", call->weights_size,
                            (size_t)own->size);
    return (given->version == own->version && given->size == own->size) || refuse_damaged_weights(s);
}

/* XXH64 with a seed of zero, for a whole number of its 32-byte stripes. xxHash's own header needs those of a
 * libc, which a build has only for its own architecture. */
#define PRIME_1 0x9E3779B185EBCA87U
#define PRIME_2 0xC2B2AE3D27D4EB4FU
#define PRIME_3 0x165667B19E3779F9U
#define PRIME_4 0x85EBCA77C2B2AE63U

enum { LANES = 4 };

static uint64_t rotated(uint64_t word, int bits) {
    return word << bits | word >> (64 - bits);
}

static uint64_t mixed(uint64_t lane, uint64_t word) {
    return rotated(lane + word * PRIME_2, 31) * PRIME_1;
}

static uint64_t digest_words(const uint64_t *words, size_t count) {
    uint64_t lanes[LANES] = {PRIME_1 + PRIME_2, PRIME_2, 0, 0 - PRIME_1};
    for (size_t stripe = 0; stripe < count; stripe += LANES)
        for (int i = 0; i < LANES; i++)
            lanes[i] = mixed(lanes[i], words[stripe + i]);
    uint64_t hash =
        rotated(lanes[0], 1) + rotated(lanes[1], 7) + rotated(lanes[2], 12) + rotated(lanes[3], 18);
    for (int i = 0; i < LANES; i++)
        hash = (hash ^ mixed(0, lanes[i])) * PRIME_1 + PRIME_4;
    hash += count * sizeof *words;
    hash = (hash ^ hash >> 33) * PRIME_2;
    hash = (hash ^ hash >> 29) * PRIME_3;
    return hash ^ hash >> 32;
}

bool check_weights_digest(Stepper *s, const Object *object, const tj_aot_call *call) {
    const WeightsHeader *header = call->weights;
    size_t words = (call->weights_size - sizeof *header) / sizeof(uint64_t);
    return digest_words((const uint64_t *)(header + 1), words) == object->facts->weights.digest ||
           refuse_damaged_weights(s);
}
