/* A hash map from byte strings to pointers that lives in an arena. All zeros is an empty one. Keys are
 * copied. A missing key reads as NULL, so storing NULL removes one. */
#pragma once

#include "support/arena.h"

typedef struct Map {
    struct MapEntry *entries;
    size_t count, capacity;
} Map;

void *map_get(const Map *map, const void *key, size_t key_size);
bool map_put(Arena *arena, Map *map, const void *key, size_t key_size, void *value);

void *map_get_string(const Map *map, const char *key);
bool map_put_string(Arena *arena, Map *map, const char *key, void *value);

void *map_get_pointer(const Map *map, const void *key);
bool map_put_pointer(Arena *arena, Map *map, const void *key, void *value);
