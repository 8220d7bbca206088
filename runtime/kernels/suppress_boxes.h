/* The part of suppress.c that depends on the dtype. It is included once for each, after `Real`, its vector
 * `Reals`, GREATER, LESSER and PRECISION(name) have been defined. */

#define Box PRECISION(Box)
#define Group PRECISION(Group)

typedef struct Box {
    Real low[2], high[2], area;
} Box;

/* Lanes that hold no box yet are NaN, and overlap nothing. */
typedef struct Group {
    Real low[2][GROUP_BOXES], high[2][GROUP_BOXES], area[GROUP_BOXES];
} Group;

_Static_assert(sizeof(Group) == GROUP_NUMBERS * sizeof(Real), "lowering sizes the buffer of groups");

static Group *PRECISION(groups_of)(const Suppressing *s, void *const *buffers, int64_t set) {
    return (Group *)buffers[KEPT_GROUPS] + set * ceil_div(s->length, GROUP_BOXES);
}

static Box PRECISION(box_at)(const Suppressing *s, void *const *buffers, int64_t set, int64_t index) {
    const Real *numbers = (const Real *)buffers[BOXES] + 4 * set * s->length + index;
    Box box = {{numbers[0], numbers[s->length]}, {numbers[2 * s->length], numbers[3 * s->length]}};
    Real height = box.high[0] - box.low[0], width = box.high[1] - box.low[1];
    box.area = (height < 0 ? 0 : height) * (width < 0 ? 0 : width);
    return box;
}

/* Whether the box meets any of the group along the first axis. Where boxes are spread out, or each class has
 * been moved to a region of its own, most groups need no more than this. */
static inline bool PRECISION(comes_near)(const Group *group, Reals low, Reals high) {
    LaneMask meets = {0};
    for (size_t i = 0; i < GROUP_BOXES; i += sizeof(Reals) / sizeof(Real))
        meets |= (LaneMask)(*(const Reals *)&group->low[0][i] < high) &
                 (LaneMask)(low < *(const Reals *)&group->high[0][i]);
    return lane_bits(meets) != 0;
}

/* Whether the box overlaps too much of a kept one from `first` up to `end`, or of another in their groups. */
static bool PRECISION(is_suppressed)(const Group *groups, int64_t first, int64_t end, Box box, Real most) {
    const Reals zero = {0}, low[] = {box.low[0] - zero, box.low[1] - zero},
                high[] = {box.high[0] - zero, box.high[1] - zero};
    for (const Group *group = groups + first / GROUP_BOXES; group < groups + ceil_div(end, GROUP_BOXES);
         group++) {
        if (most >= 0 && !PRECISION(comes_near)(group, low[0], high[0])) continue;
        LaneMask overlaps = {0};
        for (size_t i = 0; i < GROUP_BOXES; i += sizeof(Reals) / sizeof(Real)) {
            Reals sides[2];
            for (int axis = 0; axis < 2; axis++) {
                Reals side = LESSER(*(const Reals *)&group->high[axis][i], high[axis]) -
                             GREATER(*(const Reals *)&group->low[axis][i], low[axis]);
                sides[axis] = GREATER(zero, side);
            }
            Reals shared = sides[0] * sides[1];
            overlaps |= (LaneMask)(shared / (*(const Reals *)&group->area[i] + box.area - shared) > most);
        }
        if (lane_bits(overlaps)) return true;
    }
    return false;
}

static void PRECISION(add_box)(Group *groups, int64_t count, Box box) {
    Group *group = groups + count / GROUP_BOXES;
    int64_t lane = count % GROUP_BOXES;
    if (lane == 0) __builtin_memset(group, 0xff, sizeof *group);
    for (int axis = 0; axis < 2; axis++) {
        group->low[axis][lane] = box.low[axis];
        group->high[axis][lane] = box.high[axis];
    }
    group->area[lane] = box.area;
}

static void PRECISION(strike)(const Suppressing *s, void *const *buffers, int64_t set, int64_t first,
                              int64_t end) {
    const Group *groups = PRECISION(groups_of)(s, buffers, set);
    const uint8_t *candidates = (const uint8_t *)buffers[CANDIDATES] + set * s->length;
    uint8_t *kept = (uint8_t *)buffers[KEPT_FLAGS] + set * s->length;
    int64_t count = ((const int64_t *)buffers[KEPT_COUNTS])[set];
    bool has_room = count < *(const int64_t *)buffers[MOST_BOXES];
    for (int64_t i = first; i < end; i++)
        kept[i] = has_room && candidates[i] &&
                  !PRECISION(is_suppressed)(groups, 0, count, PRECISION(box_at)(s, buffers, set, i),
                                            *(const Real *)buffers[MOST_OVERLAP]);
}

static void PRECISION(keep)(const Suppressing *s, void *const *buffers, int64_t set) {
    Group *groups = PRECISION(groups_of)(s, buffers, set);
    uint8_t *kept = (uint8_t *)buffers[KEPT_FLAGS] + set * s->length;
    const uint8_t *left = s->first ? kept : (const uint8_t *)buffers[CANDIDATES] + set * s->length;
    int64_t *total = (int64_t *)buffers[KEPT_COUNTS] + set, earlier = s->first ? *total : 0, count = earlier;
    for (int64_t i = s->first; i < s->end; i++) {
        kept[i] = left[i] && count < *(const int64_t *)buffers[MOST_BOXES];
        if (!kept[i]) continue;
        Box box = PRECISION(box_at)(s, buffers, set, i);
        kept[i] =
            !PRECISION(is_suppressed)(groups, earlier, count, box, *(const Real *)buffers[MOST_OVERLAP]);
        if (kept[i]) PRECISION(add_box)(groups, count++, box);
    }
    *total = count;
}

#undef Box
#undef Group
#undef Real
#undef Reals
#undef GREATER
#undef LESSER
#undef PRECISION
