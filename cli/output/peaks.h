/* What this machine can do at best, measured on the spot, for reading a profile against. */
#pragma once

typedef struct Peaks {
    double gflops_per_second;    /* float32 multiply-adds in registers */
    double gigabytes_per_second; /* reading more than the caches hold */
} Peaks;

/* On this many threads, or with zero, on one for each CPU of the process. Takes a fraction of a second. */
Peaks measure_peaks(int threads);
