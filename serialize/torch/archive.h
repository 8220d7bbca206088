/* The files that PyTorch writes: the archives of torch.jit.save and torch.export.save, and torch.save's, old
 * and new. This is the container only. script/ gives an archive's code its meaning. */
#pragma once

#include "ir/model.h"
#include "serialize/torch/pickle.h"
#include "serialize/torch/zip.h"

typedef struct TorchArchive {
    Arena arena;
    Blob *blob;
    Zip zip;
    const char *folder;              /* that every entry lies in, with its slash */
    bool has_code;                   /* it is a TorchScript archive */
    const Pickled *data, *constants; /* NULL if there is a program */
    /* Of a torch.export archive: the JSON that program.h reads, and its name without the ending. The
     * name is NULL in the layout of PyTorch 2.7, which has no folders. */
    const ZipEntry *program;
    const char *model;
    Map storages, arrays;
} TorchArchive;

/* Reads the pickles into a shared object, which retains the blob. */
TorchArchive *torch_archive_open(Env *env, Blob *blob);

/* The entry at `path` below the folder, else NULL. */
const ZipEntry *torch_archive_entry(const TorchArchive *archive, const char *path);
/* The bytes stay as long as the archive. */
const uint8_t *torch_archive_bytes(TorchArchive *archive, const ZipEntry *entry);
/* The data of a tensor of `data`, or of `constants`. The archive keeps a reference, and gives one array for
 * equal views of a storage. A dense tensor points into the blob. */
Array *torch_archive_array(TorchArchive *archive, const PickledTensor *tensor, bool constant);

/* Fails with what an archive without code holds, and how to get a TorchScript archive of it. */
bool torch_archive_refuse_as_program(const TorchArchive *archive);

/* The tensors of a state dict, or of a TorchScript module, as the weights of a Model without graphs. A
 * checkpoint may keep the state dict under "state_dict" or "model". */
Model *torch_weights_read(Env *env, Blob *blob);
