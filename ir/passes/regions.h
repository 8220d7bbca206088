/* Finding what can be computed a block at a time.
 *
 * A region is a pairwise product and all that follows from it while it is pairwise, with the statistics that
 * return to it, such as a softmax's greatest score. Its exits are the small values that the rest of the graph
 * reads. A region can be cut along an axis if each of its ops works on each part of that axis by itself, or
 * is an exit that sums over it. */
#pragma once

#include "ir/passes/pairwise.h"

/* An op's loops are numbered: first its result's axes, then those that it sums over. A loop runs along an
 * axis of an operand, or else one of these holds. */
enum {
    AXIS_UNUSED = -1,
    /* each step reads the whole operand */ AXIS_UNCUT = -2 /* the loop cannot be cut */
};

int operand_axis(Arena *arena, const Node *node, int loop, int operand);
bool can_cut(Arena *arena, const Node *node, int loop);

typedef VEC(Node *) NodeVec;

typedef struct Region {
    NodeVec members; /* the first is a pairwise product */
} Region;

typedef enum Role {
    ROLE_NONE,
    ROLE_PAIRWISE,
    ROLE_STATISTIC,
    ROLE_CONTRACTED, /* a small product of a pairwise value; no member computes it again */
} Role;

/* Rising: a value has the greatest of its operands'. */
typedef enum Provenance { FROM_NUMBERS, FROM_WEIGHTS, FROM_ARGUMENTS } Provenance;

/* Whether a value's elements are chosen, bit for bit, from another's. Rising, like a provenance. */
typedef enum Choice {
    CHOICE_NONE,
    CHOICE_PICKED, /* as the extreme along an axis, or by an index */
    CHOICE_STORED, /* outside the loops, from a value that they compute */
} Choice;

typedef struct ValueFacts {
    Provenance provenance;
    Choice choice;
    Role role;
    double pairs;    /* the elements of the pairwise values that it follows from */
    int member_uses; /* by members that compute it again */
    int joined;      /* the id of another member, towards the one that stands for the region; or its own */
    int loop;        /* along which it is cut */
    Region *region;
} ValueFacts;

typedef struct Regions {
    Arena *arena;
    int64_t block_elements;
    const Map *cut_bodies; /* the blocks of the loops that earlier rounds made */
    ValueFacts *facts;     /* by id, for the values that there were at the start */
    int value_count;
    VEC(Region *) found;
} Regions;

/* Leaves out a region if the graph reads one of its pairwise values whole. */
bool find_regions(Regions *regions, Graph *graph);

/* Whether each loop of the value's region computes the part of it that it needs. */
bool is_recomputed(const Regions *regions, const Value *value);

/* Whether the node compares floats, one of which is at least such a choice. Two computations of one formula
 * may differ in their last bit, where a back end fuses a product with a sum in one kernel and not in another.
 * So an element is compared with what was chosen from it only as the computation that it was chosen from. */
bool compares_with_choice(const Regions *regions, const Node *node, Choice least);

/* Gives each member the loop that follows this axis of the first. False if the region cannot be cut there. */
bool assign_loops(const Regions *regions, const Region *region, int axis);

static inline bool is_summed(const Regions *regions, const Node *member) {
    return regions->facts[member->results[0]->id].loop >= rank_of(member->results[0]);
}

/* Exits that can be computed together. Attention is one stage, and its gradient another. */
typedef struct Stage {
    NodeVec exits;
    NodeVec followers; /* nodes that need an exit, and stand before the last */
} Stage;

typedef VEC(Stage) StageVec;

StageVec plan_stages(const Regions *regions, const Region *region);
