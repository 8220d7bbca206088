/* A model is what a file holds: graphs, and the named state that they read. */
#pragma once

#include "ir/graph.h"

/* A state port refers to the weight of its name. */
typedef struct Weight {
    const char *name;
    PortKind kind;
    Type type;
    Array *data;               /* NULL while only the shape is known */
    VEC(const char *) aliases; /* the other names of a tied weight */
} Weight;

typedef struct Property {
    const char *key, *value;
} Property;

typedef struct Model {
    Arena arena;
    VEC(Graph *) graphs; /* the first is the one that a plain call runs */
    VEC(Weight *) weights;
    Map weights_by_name;
    VEC(Property) properties; /* the module tree's types, the mode, the producer, ... */
    Map property_places;      /* from a key to its int place in `properties` */
} Model;

/* It is a shared object, of which model_free releases one reference. */
Model *model_new(Env *env);
void model_free(Model *model);

/* Takes the graph over, also on failure. */
bool model_add_graph(Model *model, Graph *graph);
/* Retains `data`, which may be NULL. Fails if the name is taken or the data does not have the type. */
Weight *model_add_weight(Model *model, const char *name, PortKind kind, const Type *type, Array *data);
bool model_add_alias(Model *model, Weight *weight, const char *alias);
bool weight_set_data(Model *model, Weight *weight, Array *data);
bool model_set_property(Model *model, const char *key, const char *value);

/* These return NULL if there is none. */
Graph *model_graph(const Model *model, const char *name);
Weight *model_weight(const Model *model, const char *name_or_alias);
const char *model_property(const Model *model, const char *key);

/* Verifies each graph, and that each parameter and buffer port has a weight of its type. */
bool model_verify(Env *env, const Model *model);
