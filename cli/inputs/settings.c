/* Turns a JSON object into the settings of a zoo model. */
#include "cli/inputs/settings.h"

#include "cli/files.h"
#include "cli/json.h"
#include "cli/report.h"

#include <math.h>
#include <string.h>

enum { MOST_SETTINGS = 4096 };

static void add_setting(ZooSettings *settings, const char *key, const JsonValue *entry) {
    const JsonValue *value = entry->type == JSON_TYPE_ARRAY && entry->first ? entry->first : entry;
    if (value->type == JSON_TYPE_WORD && strcmp(value->text, "null") == 0) return;
    ZooSetting setting = {key, value->text ? value->text : json_text(value)};
    if (!parse_real(setting.text, &setting.number)) setting.number = NAN;
    settings->items[settings->count++] = setting;
}

static bool settings_from_json(const char *path, const JsonValue *document, ZooSettings *settings) {
    if (document->type != JSON_TYPE_OBJECT)
        return fail("%s: must hold a JSON object, such as {\"width\": 64}", path);
    int count = document->count;
    if (count > MOST_SETTINGS) return fail("%s: has more than %d settings", path, MOST_SETTINGS);
    size_t room = (size_t)count;
    for (const JsonValue *entry = document->first; entry; entry = entry->next)
        room += entry->type == JSON_TYPE_OBJECT ? (size_t)entry->count : 0;
    *settings = (ZooSettings){path, NEW(ZooSetting, room)};
    for (const JsonValue *entry = document->first; entry; entry = entry->next) {
        if (json_find(document, entry->key) != entry)
            return fail("%s: \"%s\" is set twice", path, entry->key);
        add_setting(settings, entry->key, entry);
        for (const JsonValue *inner = entry->first; inner && entry->type == JSON_TYPE_OBJECT;
             inner = inner->next)
            add_setting(settings, formatted("%s.%s", entry->key, inner->key), inner);
    }
    return true;
}

bool read_settings(const char *path, ZooSettings *settings) {
    const char *text = read_text_file(path);
    const JsonValue *document = text ? parse_json_text(path, text) : NULL;
    return document && settings_from_json(path, document, settings);
}
