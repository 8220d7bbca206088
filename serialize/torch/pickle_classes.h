/* What the pickle reader makes of the functions and classes that it knows. */
#pragma once

#include "serialize/torch/pickle.h"

/* What calling the global with the tuple would give. */
Pickled *pickled_call(Arena *arena, const Pickled *global, const Pickled *arguments);
/* The storage that a persistent id stands for. */
Pickled *pickled_storage(Arena *arena, const Pickled *id);
