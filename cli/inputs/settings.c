/* Turns a JSON object into the settings of a zoo model. */
#include "cli/inputs/settings.h"

#include "cli/files.h"
#include "cli/json.h"
#include "cli/report.h"

#include <math.h>
#include <string.h>

enum { MOST_SETTINGS = 4096 };

static ZooSetting setting_of(const char *key, const JsonValue *value) {
    ZooSetting setting = {key, value->text ? value->text : json_text(value)};
    if (!parse_real(setting.text, &setting.number)) setting.number = NAN;
    return setting;
}

static bool settings_from_json(const char *path, const JsonValue *document, ZooSettings *settings) {
    if (document->type != JSON_TYPE_OBJECT)
        return fail("%s: must hold a JSON object, such as {\"width\": 64}", path);
    int count = document->count;
    if (count > MOST_SETTINGS) return fail("%s: has more than %d settings", path, MOST_SETTINGS);
    *settings = (ZooSettings){path, NEW(ZooSetting, count)};
    for (const JsonValue *entry = document->first; entry; entry = entry->next) {
        if (json_find(document, entry->key) != entry)
            return fail("%s: \"%s\" is set twice", path, entry->key);
        const JsonValue *value = entry->type == JSON_TYPE_ARRAY && entry->first ? entry->first : entry;
        bool is_null = value->type == JSON_TYPE_WORD && strcmp(value->text, "null") == 0;
        if (!is_null) settings->items[settings->count++] = setting_of(entry->key, value);
    }
    return true;
}

bool read_settings(const char *path, ZooSettings *settings) {
    const char *text = read_text_file(path);
    const JsonValue *document = text ? parse_json_text(path, text) : NULL;
    return document && settings_from_json(path, document, settings);
}
