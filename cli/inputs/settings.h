/* The settings of a zoo model, from a file. */
#pragma once

#include "models/zoo.h"

/* Reads a JSON object, such as Hugging Face's config.json. An array stands for its first item, and null for a
 * setting that is absent. */
bool read_settings(const char *path, ZooSettings *settings);
