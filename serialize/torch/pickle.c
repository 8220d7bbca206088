/* The stack machine that reads a pickle. */
#include "serialize/torch/pickle_classes.h"

#include "serialize/reading/reading.h"
#include "support/map.h"

#include <string.h>

/* The names are those of Python's pickletools. */
typedef enum Opcode {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    LIST = 'l',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    NEWOBJ = 0x81,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a,
    SHORT_BINUNICODE = 0x8c,
    BINUNICODE8 = 0x8d,
    EMPTY_SET = 0x8f,
    ADDITEMS = 0x90,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
} Opcode;

typedef struct Reader {
    Arena *arena, scratch;
    const uint8_t *bytes;
    size_t size, at;
    Pickle *pickle;
    VEC(Pickled *) stack;
    VEC(int) marks;
    Map memo;
} Reader;

static void *fail(Reader *reader, const char *why) {
    return env_fail_null(reader->arena->env, TJ_ERROR_FORMAT, "%s", why);
}

static const uint8_t *take_bytes(Reader *reader, uint64_t count) {
    if (count > reader->size - reader->at) return fail(reader, "the pickle ends too soon");
    reader->at += count;
    return reader->bytes + reader->at - count;
}

/* Little-endian; zero after a failure. */
static uint64_t take_number(Reader *reader, int size) {
    const uint8_t *bytes = take_bytes(reader, size);
    return bytes ? read_little_endian(bytes, size) : 0;
}

static const char *take_text(Reader *reader, uint64_t length) {
    const uint8_t *bytes = take_bytes(reader, length);
    return bytes ? arena_substring(reader->arena, (const char *)bytes, length) : NULL;
}

static const char *take_line(Reader *reader) {
    const uint8_t *start = reader->bytes + reader->at, *end = memchr(start, '\n', reader->size - reader->at);
    const char *line = take_text(reader, end ? (uint64_t)(end - start) : UINT64_MAX);
    reader->at += line != NULL;
    return line;
}

static bool push(Reader *reader, Pickled *value) {
    return value && VEC_PUSH(&reader->scratch, &reader->stack, value);
}

static bool push_new(Reader *reader, Pickled value) {
    return push(reader, ARENA_KEEP(reader->arena, value));
}

static bool push_string(Reader *reader, int length_size) {
    return push_new(reader,
                    (Pickled){PICKLED_STRING, .text = take_text(reader, take_number(reader, length_size))});
}

static bool push_int(Reader *reader, int size, bool is_signed) {
    /* A longer one is a magic number or a generator's seed, whose value nothing reads. */
    if (size > 8)
        return take_bytes(reader, size) && push_new(reader, (Pickled){PICKLED_OBJECT, .text = "int"});
    uint64_t bits = take_number(reader, size);
    if (is_signed && size && size < 8 && bits >> (8 * size - 1)) bits |= UINT64_MAX << 8 * size;
    return push_new(reader, (Pickled){PICKLED_INT, .integer = (int64_t)bits});
}

static bool push_float(Reader *reader) {
    uint64_t bits = __builtin_bswap64(take_number(reader, 8));
    Pickled value = {PICKLED_FLOAT};
    memcpy(&value.real, &bits, sizeof bits);
    return push_new(reader, value);
}

static bool push_global(Reader *reader, const char *module, const char *name) {
    return module && name &&
           push_new(reader, (Pickled){PICKLED_GLOBAL,
                                      .text = arena_format(reader->arena, "%.500s.%.500s", module, name)});
}

/* The value `depth` below the top, or NULL. */
static Pickled *peek(Reader *reader, int depth) {
    if (depth >= 0 && depth < reader->stack.count) return reader->stack.at[reader->stack.count - 1 - depth];
    return fail(reader, "an instruction lacks an operand");
}

static Pickled *pop(Reader *reader) {
    Pickled *top = peek(reader, 0);
    reader->stack.count -= top != NULL;
    return top;
}

static Pickled *pop_kind(Reader *reader, PickledKind kind) {
    Pickled *top = pop(reader);
    return top && top->kind == kind ? top : fail(reader, "an instruction has an operand of the wrong kind");
}

/* How many values lie above the last mark; negative if there is none. */
static int pop_mark(Reader *reader) {
    return reader->marks.count ? reader->stack.count - reader->marks.at[--reader->marks.count] : -1;
}

static bool move_items(Reader *reader, Pickled *container, int count) {
    if (!container) return false;
    if (count < 0 || count > reader->stack.count) return fail(reader, "an instruction lacks an operand");
    reader->stack.count -= count;
    for (int i = 0; i < count; i++)
        if (!VEC_PUSH(reader->arena, &container->items, reader->stack.at[reader->stack.count + i]))
            return false;
    return true;
}

static bool push_collected(Reader *reader, PickledKind kind, int count) {
    Pickled *container = ARENA_KEEP(reader->arena, (Pickled){kind});
    return move_items(reader, container, count) && push(reader, container);
}

/* Moves `count` values into the container below them. An object of an unknown class may be one too. */
static bool extend(Reader *reader, PickledKind kind, int count) {
    Pickled *container = peek(reader, count);
    if (container && ((container->kind != kind && container->kind != PICKLED_OBJECT) ||
                      (kind == PICKLED_DICT && count % 2)))
        return fail(reader, "items are added to what cannot hold them");
    return move_items(reader, container, count);
}

static bool remember(Reader *reader, uint64_t key) {
    Pickled *top = peek(reader, 0);
    return top && map_put(&reader->scratch, &reader->memo, &key, sizeof key, top);
}

static bool recall(Reader *reader, uint64_t key) {
    Pickled *value = map_get(&reader->memo, &key, sizeof key);
    return push(reader, value ? value : fail(reader, "a value is recalled that was never stored"));
}

static bool call(Reader *reader) {
    Pickled *arguments = pop(reader), *global = pop_kind(reader, PICKLED_GLOBAL);
    if (!global) return false;
    /* TorchScript passes an enum's value bare. */
    if (arguments->kind != PICKLED_TUPLE) {
        if (!push(reader, arguments) || !push_collected(reader, PICKLED_TUPLE, 1)) return false;
        arguments = pop(reader);
    }
    return push(reader, pickled_call(reader->arena, global, arguments));
}

/* The state of anything but an object, such as a state dict's `_metadata`, is dropped. */
static bool set_state(Reader *reader) {
    Pickled *state = pop(reader), *object = peek(reader, 0);
    if (object && object->kind == PICKLED_OBJECT) object->state = state;
    return object;
}

static bool push_storage(Reader *reader) {
    Pickled *id = pop_kind(reader, PICKLED_TUPLE), *storage = id ? pickled_storage(reader->arena, id) : NULL;
    return push(reader, storage) &&
           (storage->kind != PICKLED_STORAGE || VEC_PUSH(reader->arena, &reader->pickle->storages, storage));
}

static bool execute(Reader *reader, Opcode opcode) {
    switch (opcode) {
    case PROTO: return take_bytes(reader, 1);
    case FRAME: return take_bytes(reader, 8);
    case MARK: return VEC_PUSH(&reader->scratch, &reader->marks, reader->stack.count);
    case NONE: return push_new(reader, (Pickled){PICKLED_NONE});
    case NEWTRUE:
    case NEWFALSE: return push_new(reader, (Pickled){PICKLED_BOOL, .integer = opcode == NEWTRUE});
    case BININT: return push_int(reader, 4, true);
    case BININT1: return push_int(reader, 1, false);
    case BININT2: return push_int(reader, 2, false);
    case LONG1: return push_int(reader, (int)take_number(reader, 1), true);
    case BINFLOAT: return push_float(reader);
    case SHORT_BINBYTES:
    case SHORT_BINSTRING:
    case SHORT_BINUNICODE: return push_string(reader, 1);
    case BINBYTES:
    case BINSTRING:
    case BINUNICODE: return push_string(reader, 4);
    case BINUNICODE8: return push_string(reader, 8);
    case EMPTY_TUPLE: return push_collected(reader, PICKLED_TUPLE, 0);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: return push_collected(reader, PICKLED_TUPLE, (int)opcode - TUPLE1 + 1);
    case TUPLE: return push_collected(reader, PICKLED_TUPLE, pop_mark(reader));
    case EMPTY_SET:
    case EMPTY_LIST: return push_collected(reader, PICKLED_LIST, 0);
    case LIST: return push_collected(reader, PICKLED_LIST, pop_mark(reader));
    case EMPTY_DICT: return push_collected(reader, PICKLED_DICT, 0);
    case APPEND: return extend(reader, PICKLED_LIST, 1);
    case ADDITEMS:
    case APPENDS: return extend(reader, PICKLED_LIST, pop_mark(reader));
    case SETITEM: return extend(reader, PICKLED_DICT, 2);
    case SETITEMS: return extend(reader, PICKLED_DICT, pop_mark(reader));
    case MEMOIZE: return remember(reader, reader->memo.count);
    case BINPUT: return remember(reader, take_number(reader, 1));
    case LONG_BINPUT: return remember(reader, take_number(reader, 4));
    case BINGET: return recall(reader, take_number(reader, 1));
    case LONG_BINGET: return recall(reader, take_number(reader, 4));
    case GLOBAL: {
        const char *module = take_line(reader);
        return push_global(reader, module, take_line(reader));
    }
    case STACK_GLOBAL: {
        Pickled *name = pop_kind(reader, PICKLED_STRING), *module = pop_kind(reader, PICKLED_STRING);
        return name && module && push_global(reader, module->text, name->text);
    }
    case NEWOBJ:
    case REDUCE: return call(reader);
    case BUILD: return set_state(reader);
    case BINPERSID: return push_storage(reader);
    case STOP: return (reader->pickle->root = pop(reader));
    }
    return env_fail(reader->arena->env, TJ_ERROR_FORMAT, "0x%02x is not an instruction that PyTorch writes",
                    opcode);
}

bool pickle_read(Arena *arena, const uint8_t *bytes, size_t size, uint64_t budget, Pickle *pickle) {
    *pickle = (Pickle){0};
    Reader reader = {arena, {.env = arena->env}, bytes, size, .pickle = pickle};
    size_t start = 0;
    while (!pickle->root && !env_failed(arena->env)) {
        start = reader.at;
        execute(&reader, (Opcode)take_number(&reader, 1));
        if (arena->total + reader.scratch.total > budget) refuse_expansion(arena->env, "the pickle");
    }
    arena_free(&reader.scratch);
    pickle->size = reader.at;
    return !env_failed(arena->env) || env_locate(arena->env, "byte %zu", start);
}
