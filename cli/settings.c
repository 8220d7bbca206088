/* Turns a JSON object into the settings of a zoo model. */
#include "cli/settings.h"

#include "cli/files.h"
#include "cli/json.h"
#include "cli/report.h"

#include <math.h>
#include <string.h>

enum { MOST_SETTINGS = 4096 };

static ZooSetting setting_of(const char *key, const cJSON *value) {
    char *json = cJSON_IsString(value) ? NULL : cJSON_PrintUnformatted(value);
    ZooSetting setting = {formatted("%s", key), formatted("%s", json ? json : value->valuestring)};
    if (!parse_real(setting.text, &setting.number)) setting.number = NAN;
    cJSON_free(json);
    return setting;
}

static bool settings_from_json(const char *path, const cJSON *document, ZooSettings *settings) {
    if (!cJSON_IsObject(document)) return fail("%s: must hold a JSON object, such as {\"width\": 64}", path);
    int count = cJSON_GetArraySize(document);
    if (count > MOST_SETTINGS) return fail("%s: has more than %d settings", path, MOST_SETTINGS);
    *settings = (ZooSettings){path, LASTING(ZooSetting, count)};
    for (const cJSON *entry = document->child; entry; entry = entry->next) {
        if (cJSON_GetObjectItemCaseSensitive(document, entry->string) != entry)
            return fail("%s: \"%s\" is set twice", path, entry->string);
        const cJSON *value = cJSON_IsArray(entry) && entry->child ? entry->child : entry;
        if (!cJSON_IsNull(value)) settings->items[settings->count++] = setting_of(entry->string, value);
    }
    return true;
}

bool read_settings(const char *path, ZooSettings *settings) {
    const char *text = read_text_file(path);
    cJSON *document = text ? parse_json_text(path, text) : NULL;
    bool ok = document && settings_from_json(path, document, settings);
    cJSON_Delete(document);
    return ok;
}
