/* Makes the checksums of a damaged file right again, so that the damage reaches the code behind them. The
 * fuzzer uses this too, so nothing here needs cmocka. */
#pragma once

#include "support/file.h"
#include "support/text.h"

/* Mends the size and every checksum of a .tjm file, as far as its manifest can still be followed. */
void seal_tjm(Blob *blob);

/* A bundle is a zip archive's entries as one text, which can grow and shrink anywhere. Each entry is
 * BUNDLE_MARK, its name, a line feed and its bytes. */
#define BUNDLE_MARK "\n@@@"

bool is_bundle(const Blob *blob);
/* A zip archive of the bundle's entries, stored, with the zeros that stand for no checksum. */
Blob *zip_of_bundle(Env *env, const Blob *bundle);
Blob *bundle_of_zip(Env *env, Blob *archive);
