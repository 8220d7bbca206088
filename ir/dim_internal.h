/* What the files that implement dim.h share. */
#pragma once

#include "ir/dim.h"

int atom_compare(const Atom *a, const Atom *b);
/* The atom as it stands, with no attempt to simplify it. */
Dim dim_new_atom(Arena *arena, AtomKind kind, Dim left, Dim right);
/* The term without its atom at `skipped`. */
Dim term_without(Arena *arena, const DimTerm *term, int skipped);
Interval atom_interval(const Atom *atom);
bool dim_never_negative(Arena *arena, Dim dim);
