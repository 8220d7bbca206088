/* What the readers of deflated data share. */
#pragma once

#include "support/env.h"

#define ZLIB_CONST
#include <zlib.h>

enum { GREATEST_DEFLATE_RATIO = 1032 };

/* A stream for inflateInit2, whose memory comes from the Env. */
z_stream inflating_stream(Env *env);
