/* The parts of DLPack 1's binary interface that the headers of its earlier versions lack. */
#pragma once

#include <dlpack/dlpack.h>

enum { EXCHANGE_MAJOR_VERSION = 1, FLAG_READ_ONLY = 1, FLAG_IS_COPIED = 2 };

typedef struct ExchangeVersion {
    uint32_t major, minor;
} ExchangeVersion;

/* DLManagedTensorVersioned. */
typedef struct VersionedTensor {
    ExchangeVersion version;
    void *manager;
    void (*deleter)(struct VersionedTensor *self);
    uint64_t flags;
    DLTensor tensor;
} VersionedTensor;

/* DLPackExchangeAPI: how a tensor type such as PyTorch's is read and made without a call into Python. Each
 * function returns zero, or sets an exception. */
typedef struct Exchange {
    ExchangeVersion version;
    const void *older;
    void (*allocate)(void);
    int (*export_tensor)(void *object, VersionedTensor **tensor);
    int (*import_tensor)(VersionedTensor *tensor, void **object);
    int (*describe)(void *object, DLTensor *tensor); /* may be NULL */
} Exchange;
