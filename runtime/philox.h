/* Philox4x32-10, as the `philox` op defines it. */
#pragma once

#include <stdint.h>

static inline uint64_t philox(uint64_t key, uint64_t counter, uint64_t index) {
    uint32_t key_low = key, key_high = key >> 32;
    uint32_t a = index, b = index >> 32, c = counter, d = counter >> 32;
    for (int round = 0; round < 10; round++, key_low += 0x9e3779b9U, key_high += 0xbb67ae85U) {
        uint64_t left = (uint64_t)0xd2511f53U * a, right = (uint64_t)0xcd9e8d57U * c;
        a = (uint32_t)(right >> 32) ^ b ^ key_low;
        b = right;
        c = (uint32_t)(left >> 32) ^ d ^ key_high;
        d = left;
    }
    return (uint64_t)b << 32 | a;
}
