/* A stand-in for the CUDA driver and NVRTC, which runs kernels on the host. It is a library named
 * libcuda.so.1. Its "cubins" are the kernels' source, which the host's C++ compiler builds when one is first
 * launched. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Exported as `stand_in`. */
typedef struct StandIn {
    /* What it pretends to be. */
    int gpus, architecture, processors;
    int driver_version, nvrtc_version;    /* 12040 for 12.4 */
    int oldest_compiled, newest_compiled; /* the architectures that its NVRTC knows */
    size_t memory;
    /* Ways to go wrong; zero for none. */
    int removed_barrier; /* this __syncthreads of each module is left out, counting from one */
    bool ignores_events; /* a stream does not wait for one */
    int most_blocks;     /* grids are cut to this, so that blocks take several pieces of work */
    long refused_call;   /* this call that can run out of memory does, counting from one */
    /* For looking at the launches of a model that is too large to run. */
    bool runs_nothing;
    void (*on_launch)(const char *kernel, unsigned blocks);
    /* What has happened. */
    long calls, launches, graph_launches, node_updates, allocations, uploads, downloads, waits, event_waits;
    long ptx_modules, mma_instructions, asynchronous_copies;
    long live_objects; /* allocations, modules, events, graphs, and holds on contexts */
    void *last_stream;
} StandIn;
