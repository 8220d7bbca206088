/* Open addressing with linear probing. */
#include "support/map.h"

#include "support/hash.h"

#include <string.h>

struct MapEntry {
    uint64_t hash;
    const void *key;
    size_t key_size;
    void *value;
};

static struct MapEntry *find_slot(const Map *map, uint64_t hash, const void *key, size_t key_size) {
    for (size_t slot = hash;; slot++) {
        struct MapEntry *entry = &map->entries[slot & (map->capacity - 1)];
        if (!entry->key) return entry;
        if (entry->hash == hash && entry->key_size == key_size && memcmp(entry->key, key, key_size) == 0)
            return entry;
    }
}

static bool grow(Arena *arena, Map *map) {
    Map grown = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 16};
    grown.entries = ARENA_NEW(arena, struct MapEntry, grown.capacity);
    if (!grown.entries) return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const struct MapEntry *entry = &map->entries[i];
        if (entry->key) *find_slot(&grown, entry->hash, entry->key, entry->key_size) = *entry;
    }
    *map = grown;
    return true;
}

void *map_get(const Map *map, const void *key, size_t key_size) {
    return map->count ? find_slot(map, hash_bytes(key, key_size), key, key_size)->value : NULL;
}

bool map_put(Arena *arena, Map *map, const void *key, size_t key_size, void *value) {
    if (2 * (map->count + 1) > map->capacity && !grow(arena, map)) return false;
    uint64_t hash = hash_bytes(key, key_size);
    struct MapEntry *entry = find_slot(map, hash, key, key_size);
    if (!entry->key) {
        const void *copy = arena_copy(arena, key, key_size, 1);
        if (!copy) return false;
        *entry = (struct MapEntry){.hash = hash, .key = copy, .key_size = key_size};
        map->count++;
    }
    entry->value = value;
    return true;
}

void *map_get_string(const Map *map, const char *key) {
    return map_get(map, key, strlen(key));
}

bool map_put_string(Arena *arena, Map *map, const char *key, void *value) {
    return map_put(arena, map, key, strlen(key), value);
}

void *map_get_pointer(const Map *map, const void *key) {
    return map_get(map, &key, sizeof key);
}

bool map_put_pointer(Arena *arena, Map *map, const void *key, void *value) {
    return map_put(arena, map, &key, sizeof key, value);
}
