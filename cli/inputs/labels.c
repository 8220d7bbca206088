/* Reads lists of class names in the forms in which they are published. */
#include "cli/inputs/labels.h"

#include "cli/files.h"
#include "cli/json.h"
#include "cli/report.h"

#include <ctype.h>
#include <string.h>

/* An empty line between names is refused: skipping it and counting it would give different classes. */
static bool labels_from_lines(const char *path, const char *text, Words *labels) {
    *labels = split(text, '\n');
    for (int i = 0; i < labels->count; i++)
        labels->items[i] = trimmed(labels->items[i]);
    while (labels->count > 0 && !*labels->items[labels->count - 1])
        labels->count--;
    for (int i = 0; i < labels->count; i++)
        if (!*labels->items[i])
            return fail("%s:%d: the line is empty, but each line must name a class", path, i + 1);
    return true;
}

static bool labels_from_json(const char *path, const JsonValue *document, Words *labels) {
    const JsonValue *table = json_find(document, "id2label");
    if (!table) table = document;
    int count = table->count;
    *labels = (Words){NEW(const char *, count), 0};
    for (const JsonValue *entry = table->first; entry; entry = entry->next) {
        int64_t index = labels->count++;
        if (entry->key && (!parse_integer(entry->key, &index) || index < 0 || index >= count))
            return fail("%s: the key \"%s\" is not a class from 0 to %d", path, entry->key, count - 1);
        if (labels->items[index]) return fail("%s: class %d is named twice", path, (int)index);
        /* ImageNet's own index gives ["n01440764", "tench"]. */
        const JsonValue *name = entry->type == JSON_TYPE_ARRAY && entry->last ? entry->last : entry;
        if (name->type != JSON_TYPE_STRING)
            return fail("%s: the name of class %d is not a string", path, (int)index);
        labels->items[index] = trimmed(name->text);
    }
    return true;
}

/* A first name such as "[PAD]" does not make a file JSON. */
static bool looks_like_json(const char *text) {
    text += strspn(text, " \t\n");
    if (*text != '{' && *text != '[') return false;
    char next = text[1 + strspn(text + 1, " \t\n")];
    return next == '"' || next == '[' || (*text == '{' && isdigit((unsigned char)next));
}

bool read_labels(const char *path, Words *labels) {
    const char *text = read_text_file(path);
    if (!text) return false;
    if (!ends_with(path, ".json") && !looks_like_json(text)) return labels_from_lines(path, text, labels);
    const JsonValue *document = parse_json_text(path, text);
    return document && labels_from_json(path, document, labels);
}
