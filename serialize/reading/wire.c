/* Reading protobuf's wire format. A message is first copied field by field, which checks it and leaves out
 * what protobuf-c should not see; protobuf-c then unpacks the copy. */
#include "serialize/reading/wire.h"

#include <string.h>

enum {
    MOST_VARINT_BYTES = 10,
    MOST_FIELD_NUMBER = (1 << 29) - 1,
    PADDED_LENGTH_BYTES = 5, /* the longest length that protobuf-c reads */
    FIELD_COST = 48,         /* protobuf-c's record of a field while unpacking, and its slot afterwards */
};

bool wire_take_varint(Bytes *rest, uint64_t *value) {
    uint64_t sum = 0;
    for (size_t i = 0; i < rest->size && i < MOST_VARINT_BYTES; i++) {
        sum |= (uint64_t)(rest->at[i] & 0x7f) << (7 * i);
        if (rest->at[i] & 0x80) continue;
        *rest = (Bytes){rest->at + i + 1, rest->size - i - 1};
        *value = sum;
        return true;
    }
    return false;
}

bool wire_take_field(Bytes *rest, WireField *field) {
    Bytes after = *rest;
    uint64_t tag, size = 0;
    if (!wire_take_varint(&after, &tag) || tag >> 3 == 0 || tag >> 3 > MOST_FIELD_NUMBER) return false;
    *field = (WireField){.number = (uint32_t)(tag >> 3), .type = (WireType)(tag & 7)};
    switch (field->type) {
    case WIRE_VARINT:
        if (!wire_take_varint(&after, &field->varint)) return false;
        break;
    case WIRE_BYTES:
        if (!wire_take_varint(&after, &size)) return false;
        break;
    case WIRE_FIXED64: size = 8; break;
    case WIRE_FIXED32: size = 4; break;
    default: return false;
    }
    if (size > after.size) return false;
    field->content = (Bytes){after.at, size};
    *rest = (Bytes){after.at + size, after.size - size};
    return true;
}

/* ---- Writing */

static size_t encode_varint(uint8_t *bytes, uint64_t value) {
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size] = (uint8_t)value;
    return size + 1;
}

static size_t encode_header(uint8_t *bytes, uint32_t number, uint64_t size) {
    size_t tag_size = encode_varint(bytes, (uint64_t)number << 3 | WIRE_BYTES);
    return tag_size + encode_varint(bytes + tag_size, size);
}

void wire_put_header(Text *text, uint32_t number, uint64_t size) {
    uint8_t header[2 * MOST_VARINT_BYTES];
    text_append(text, header, encode_header(header, number, size));
}

size_t wire_header_size(uint32_t number, uint64_t size) {
    uint8_t header[2 * MOST_VARINT_BYTES];
    return encode_header(header, number, size);
}

typedef struct TextBuffer {
    ProtobufCBuffer base;
    Text *text;
} TextBuffer;

static void append_to_text(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes) {
    text_append(((TextBuffer *)buffer)->text, bytes, size);
}

void wire_put_message(Text *text, const void *message) {
    TextBuffer buffer = {{append_to_text}, text};
    protobuf_c_message_pack_to_buffer(message, &buffer.base);
}

/* ---- Checking and copying */

typedef struct Scan {
    Env *env;
    const uint8_t *start;
    const ProtobufCFieldDescriptor *borrowed;
    Text copy;
    uint64_t memory, most_memory;
} Scan;

static WireType wire_type_of(ProtobufCType type) {
    switch (type) {
    case PROTOBUF_C_TYPE_SFIXED32:
    case PROTOBUF_C_TYPE_FIXED32:
    case PROTOBUF_C_TYPE_FLOAT: return WIRE_FIXED32;
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE: return WIRE_FIXED64;
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_BYTES:
    case PROTOBUF_C_TYPE_MESSAGE: return WIRE_BYTES;
    default: return WIRE_VARINT;
    }
}

static bool is_whole_list(WireType item_type, Bytes list) {
    if (item_type != WIRE_VARINT) return list.size % (item_type == WIRE_FIXED32 ? 4 : 8) == 0;
    uint64_t item;
    while (wire_take_varint(&list, &item)) {
    }
    return list.size == 0;
}

/* What is wrong with a field, or NULL. */
static const char *field_fault(const ProtobufCFieldDescriptor *known, const WireField *field) {
    WireType expected = wire_type_of(known->type);
    if (field->type != expected) {
        if (field->type != WIRE_BYTES || known->label != PROTOBUF_C_LABEL_REPEATED)
            return "has the wrong type";
        return is_whole_list(expected, field->content) ? NULL : "ends within a number";
    }
    if (known->type == PROTOBUF_C_TYPE_STRING && memchr(field->content.at, 0, field->content.size))
        return "holds a zero byte";
    return NULL;
}

static bool copy_message(Scan *scan, const ProtobufCMessageDescriptor *descriptor, Bytes rest, int depth);

/* The copy's length is known only afterwards, so it goes into a varint of fixed size. */
static bool copy_nested(Scan *scan, const ProtobufCFieldDescriptor *known, Bytes content, int depth) {
    wire_put_header(&scan->copy, known->id, UINT32_MAX);
    size_t start = scan->copy.length;
    if (!copy_message(scan, known->descriptor, content, depth + 1)) return false;
    size_t size = scan->copy.length - start;
    uint8_t *length = (uint8_t *)scan->copy.bytes + start - PADDED_LENGTH_BYTES;
    for (int i = 0; i < PADDED_LENGTH_BYTES; i++)
        length[i] = (uint8_t)((size >> (7 * i) & 0x7f) | (i + 1 < PADDED_LENGTH_BYTES ? 0x80 : 0));
    return true;
}

static bool within_limits(Scan *scan, size_t offset, int depth) {
    if (depth > MAX_WIRE_DEPTH)
        return env_fail(scan->env, TJ_ERROR_LIMIT, "byte %zu: messages nest more than %d deep", offset,
                        MAX_WIRE_DEPTH);
    if (scan->memory > scan->most_memory)
        return env_fail(scan->env, TJ_ERROR_LIMIT,
                        "byte %zu: the messages would take over %d times their size in memory", offset,
                        MAX_WIRE_EXPANSION);
    if (scan->copy.length > INT32_MAX)
        return env_fail(scan->env, TJ_ERROR_LIMIT, "byte %zu: the messages take more than 2 GiB", offset);
    return !env_failed(scan->env);
}

static bool copy_message(Scan *scan, const ProtobufCMessageDescriptor *descriptor, Bytes rest, int depth) {
    scan->memory += descriptor->sizeof_message;
    uint64_t seen_messages = 0;
    while (within_limits(scan, (size_t)(rest.at - scan->start), depth) && rest.size) {
        const uint8_t *start = rest.at;
        size_t offset = (size_t)(start - scan->start);
        WireField field;
        if (!wire_take_field(&rest, &field))
            return env_fail(scan->env, TJ_ERROR_FORMAT, "byte %zu: a field of %s is cut short or damaged",
                            offset, descriptor->short_name);
        const ProtobufCFieldDescriptor *known =
            protobuf_c_message_descriptor_get_field(descriptor, field.number);
        if (!known) continue;

        const char *fault = field_fault(known, &field);
        bool nested = known->type == PROTOBUF_C_TYPE_MESSAGE;
        if (nested && known->label != PROTOBUF_C_LABEL_REPEATED && known - descriptor->fields < 64) {
            /* protobuf-c would merge them, in quadratic time and memory. */
            uint64_t bit = (uint64_t)1 << (known - descriptor->fields);
            if (seen_messages & bit) fault = "is given twice";
            seen_messages |= bit;
        }
        if (fault)
            return env_fail(scan->env, TJ_ERROR_FORMAT, "byte %zu: %s.%s %s", offset, descriptor->short_name,
                            known->name, fault);

        scan->memory += FIELD_COST;
        if (nested) {
            copy_nested(scan, known, field.content, depth);
        } else if (known == scan->borrowed) {
            wire_put_header(&scan->copy, field.number, sizeof field.content);
            text_append(&scan->copy, &field.content, sizeof field.content);
        } else {
            text_append(&scan->copy, start, (size_t)(rest.at - start));
        }
    }
    return !env_failed(scan->env);
}

static void *allocate_in_arena(void *arena, size_t size) {
    return arena_alloc(arena, size, 1);
}

static void leave_in_arena(void *arena, void *memory) {
    (void)arena;
    (void)memory;
}

void *wire_unpack(Arena *arena, const ProtobufCMessageDescriptor *descriptor, Bytes bytes,
                  const ProtobufCFieldDescriptor *borrowed) {
    Scan scan = {.env = arena->env, .start = bytes.at, .borrowed = borrowed, .copy = {.env = arena->env}};
    scan.most_memory = WIRE_ALLOWANCE + (uint64_t)bytes.size * MAX_WIRE_EXPANSION;
    void *message = NULL;
    if (copy_message(&scan, descriptor, bytes, 1)) {
        ProtobufCAllocator allocator = {allocate_in_arena, leave_in_arena, arena};
        message = protobuf_c_message_unpack(descriptor, &allocator, scan.copy.length,
                                            (const uint8_t *)text_string(&scan.copy));
        if (!message) env_fail(scan.env, TJ_ERROR_FORMAT, "this is not a whole %s", descriptor->short_name);
    }
    text_free(&scan.copy);
    return env_failed(scan.env) ? NULL : message;
}

Bytes wire_borrowed(ProtobufCBinaryData field) {
    Bytes content = {NULL, 0};
    if (field.len == sizeof content) memcpy(&content, field.data, sizeof content);
    return content;
}
