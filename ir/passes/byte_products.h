/* How a processor sums four products of bytes into an int32. The right operand is always signed. */
#pragma once

typedef enum ByteProducts {
    BYTES_NONE,
    BYTES_SATURATING, /* the left one is unsigned, and each two products are first added in int16 */
    BYTES_UNSIGNED,
    BYTES_SIGNED,
} ByteProducts;
