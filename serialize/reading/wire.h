/* Protobuf's wire format, and a safe way into protobuf-c, which on its own has no limit on nesting or memory,
 * copies every `bytes` field, cuts a string at a zero byte, and fails without saying why. */
#pragma once

#include "support/arena.h"
#include "support/text.h"

#include <protobuf-c/protobuf-c.h>

enum {
    MAX_WIRE_DEPTH = 256,    /* messages within messages */
    MAX_WIRE_EXPANSION = 64, /* bytes of memory for each byte read, beyond the allowance */
    WIRE_ALLOWANCE = 16 << 20,
};

typedef struct Bytes {
    const uint8_t *at;
    size_t size;
} Bytes;

typedef enum WireType { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 } WireType;

typedef struct WireField {
    uint32_t number;
    WireType type;
    uint64_t varint; /* of WIRE_VARINT */
    Bytes content;   /* of the other types */
} WireField;

/* Both take one item off the front of `rest`. They return false, leaving it as it was, if it is empty or does
 * not start with a whole item. */
bool wire_take_varint(Bytes *rest, uint64_t *value);
bool wire_take_field(Bytes *rest, WireField *field);

/* Checks `bytes` against the descriptor and the limits above, and unpacks them into the arena; there is
 * nothing else to free. Unknown fields are dropped. An error names the field and its byte offset.
 *
 * `borrowed` may be NULL, or a `bytes` field of any message type. Its content is not copied: pass what the
 * unpacked field holds to wire_borrowed, which gives the content where it lies in `bytes`. */
void *wire_unpack(Arena *arena, const ProtobufCMessageDescriptor *descriptor, Bytes bytes,
                  const ProtobufCFieldDescriptor *borrowed);
Bytes wire_borrowed(ProtobufCBinaryData field);

/* WIRE_NEW(arena, Tjm__Port, tjm__port, .name = "x"): a message in the arena, or NULL when memory runs out.
 */
#define WIRE_NEW(arena, Message, name, ...)                                                                 \
    ((Message *)arena_copy(arena, &(Message){PROTOBUF_C_MESSAGE_INIT(&name##__descriptor), __VA_ARGS__}, 1, \
                           sizeof(Message)))
/* Among those initializers: a repeated field, from anything with `at` and `count`. It is not copied. */
#define WIRE_LIST(field, list) .n_##field = (size_t)(list).count, .field = (list).at

/* Appends a packed message. */
void wire_put_message(Text *text, const void *message);
/* Appends what comes before `size` bytes of a field's content, so that the content can be streamed. */
void wire_put_header(Text *text, uint32_t number, uint64_t size);
size_t wire_header_size(uint32_t number, uint64_t size);
