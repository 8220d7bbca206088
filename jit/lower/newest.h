/* A pass that prepares a graph for updates in place. */
#pragma once

#include "ir/passes/passes.h"

bool read_newest_versions(Graph *graph, const PassOptions *options);
