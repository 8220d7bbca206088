/* How a Model's properties hold the caller's metadata. The entry's own key follows one of these prefixes. */
#pragma once

#define TEXT_METADATA_KEY "metadata:"
/* For bytes that are not UTF-8, or hold a zero. The value has two hexadecimal digits for each. */
#define BINARY_METADATA_KEY "binary_metadata:"

/* In ONNX's `metadata_props` text has its own key, and other bytes have this prefix. */
#define ONNX_BINARY_METADATA_KEY "tracejit.binary:"
