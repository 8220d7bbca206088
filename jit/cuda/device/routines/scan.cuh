// Scans and compaction. Up to a block's threads share a line, each with a *slice* of a few elements at a time. Where
// lines are few, each is cut into parts: one launch finds the totals of the parts, and the next starts each part
// from the totals before it. The order of joining depends on the shape alone.
#ifndef TRACEJIT_SCAN
#define TRACEJIT_SCAN

constexpr int SCAN_THREADS = 256, SCANNED_A_THREAD = 8, CARRY_WORDS = 4;

// ---- What is scanned. Each kind has a Value that elements come to, and an associative `join`.

// A part's product can leave the range of f64 where the running product does not, so it has its own exponent.
struct Scaled {
    f64 fraction;
    i64 exponent;
};

INLINE Scaled scaled(f64 x, i64 exponent) {
    int own = 0;
    f64 fraction = x - x == 0 ? frexp(x, &own) : x;
    return {fraction, exponent + own};
}

INLINE Scaled operator*(Scaled a, Scaled b) { return scaled(a.fraction * b.fraction, a.exponent + b.exponent); }
INLINE f64 unscaled(Scaled x) { return ldexp(x.fraction, (int)minimum<i64>(maximum<i64>(x.exponent, -4096), 4096)); }

template <class T> struct Sums {
    using Value = f64;
    static INLINE Value value(T x, i64) { return x + 0.0; }
    static INLINE Value join(Value a, Value b) { return a + b; }
    static INLINE T result(Value sum) { return (T)sum; }
};

template <> struct Sums<i64> {
    using Value = u64;
    static INLINE Value value(i64 x, i64) { return x; }
    static INLINE Value join(Value a, Value b) { return a + b; }
    static INLINE i64 result(Value sum) { return sum; }
};

template <class T> struct Products {
    using Value = Scaled;
    static INLINE Value value(T x, i64) { return scaled(x, 0); }
    static INLINE Value join(Value a, Value b) { return a * b; }
    static INLINE T result(Value product) { return (T)unscaled(product); }
};

template <> struct Products<i64> : Sums<i64> {
    static INLINE Value join(Value a, Value b) { return a * b; }
};

template <class T> struct LogSums : Sums<T> {
    static INLINE f64 join(f64 a, f64 b) {
        return a == b && a - a != 0 ? a : (a > b ? a : b) + log1p(exp(-fabs(a - b)));
    }
};

template <class T> struct Maxima {
    struct Value {
        T extreme;
        i64 index;
    };
    static INLINE Value value(T x, i64 index) { return {x, index}; }
    static INLINE Value join(Value a, Value b) { return b.extreme >= a.extreme || b.extreme != b.extreme ? b : a; }
    static INLINE i64 result(Value found) { return found.index; }
};

template <class T> struct Minima : Maxima<T> {
    using Value = typename Maxima<T>::Value;
    static INLINE Value join(Value a, Value b) { return b.extreme <= a.extreme || b.extreme != b.extreme ? b : a; }
};

// The map h -> factor * h + addend.
struct Recurrence {
    struct Value {
        Scaled factor;
        f64 addend;
    };
    static INLINE Value join(Value a, Value b) {
        return {a.factor * b.factor, unscaled(b.factor * scaled(a.addend, 0)) + b.addend};
    }
};

// ---- The sweep

// What some elements come to, or nothing. Joining with an identity instead would multiply an infinity by zero.
template <class Kind> struct alignas(16) Carry {
    typename Kind::Value value;
    i64 is_present;
};

template <class Kind> INLINE Carry<Kind> joined(Carry<Kind> a, Carry<Kind> b) {
    if (!a.is_present || !b.is_present) return a.is_present ? a : b;
    return {Kind::join(a.value, b.value), true};
}

// A thread's place among those of its line, whose neighbours are `stride` threads away.
struct ScanSlice {
    int number, count, stride;
    bool has_line;
};

// Takes in the elements from `first` up to `end`, and returns what the carry then is. The whole block calls it
// with the same range. `store` gets each running value, if `stores`.
template <class Kind, class Load, class Store>
INLINE Carry<Kind> sweep(ScanSlice slice, Carry<Kind> carry, i64 first, i64 end, bool stores, Load load, Store store) {
    static_assert(sizeof(Carry<Kind>) <= CARRY_WORDS * sizeof(u64), "the host sizes the totals and shared memory");
    Carry<Kind> *cells = (Carry<Kind> *)shared_memory;
    for (; first < end; first += slice.count * SCANNED_A_THREAD) {
        i64 own_first = first + slice.number * SCANNED_A_THREAD;
        i64 own_end = slice.has_line ? minimum(own_first + SCANNED_A_THREAD, end) : own_first;
        Carry<Kind> running = carry;
        if (slice.count > 1) {
            Carry<Kind> own = {};
            for (i64 i = own_first; i < own_end; i++) own = joined<Kind>(own, {load(i), true});
            for (int distance = 1; distance < slice.count; distance *= 2) {
                cells[threadIdx.x] = own;
                __syncthreads();
                if (slice.number >= distance) own = joined(cells[threadIdx.x - distance * slice.stride], own);
                __syncthreads();
            }
            cells[threadIdx.x] = own;
            __syncthreads();
            if (slice.number > 0) running = joined(carry, cells[threadIdx.x - slice.stride]);
            carry = joined(carry, cells[threadIdx.x + (slice.count - 1 - slice.number) * slice.stride]);
            __syncthreads();
            if (!stores) continue;
        }
        for (i64 i = own_first; i < own_end; i++) {
            running = joined<Kind>(running, {load(i), true});
            if (stores) store(i, running.value);
        }
        if (slice.count == 1) carry = running;
    }
    return carry;
}

// The lines run along the middle axis of [lines / inner, length, inner].
struct ScanShape {
    i64 lines, length, inner, parts, most_slices, totals_only;
};

// `load` and `store` take an element's address and its index in its line.
template <class Kind, class Load, class Store> INLINE void scan_lines(ScanShape s, u64 *words, Load load, Store store) {
    using Value = typename Kind::Value;
    i64 part_length = (s.length + s.parts - 1) / s.parts, parts = s.parts - s.totals_only;
    ScanSlice slice = {0, 1, 1};
    while (2 * slice.count <= s.most_slices && slice.count * SCANNED_A_THREAD < part_length) slice.count *= 2;
    // Neighbouring threads read neighbouring elements: those of one line if it lies along memory.
    int together = SCAN_THREADS / slice.count, own_line = s.inner == 1 ? threadIdx.x / slice.count : threadIdx.x % together;
    slice.number = s.inner == 1 ? threadIdx.x % slice.count : threadIdx.x / together;
    slice.stride = s.inner == 1 ? 1 : together;
    for (i64 block = blockIdx.x; block < (s.lines + together - 1) / together * parts; block += gridDim.x) {
        i64 line = block / parts * together + own_line, part = block % parts;
        i64 start = line / s.inner * s.length * s.inner + line % s.inner;
        Carry<Kind> carry = {}, *totals = (Carry<Kind> *)words + line * (s.parts - 1);
        slice.has_line = line < s.lines;
        if (!s.totals_only)
            carry = sweep(slice, carry, 0, minimum(part, (s.length - 1) / part_length), false,
                          [&](i64 i) { return totals[i].value; }, [](i64, Value) {});
        carry = sweep(slice, carry, part * part_length, minimum((part + 1) * part_length, s.length), !s.totals_only,
                      [&](i64 i) { return load(start + i * s.inner, i); },
                      [&](i64 i, Value value) { store(start + i * s.inner, i, value); });
        if (s.totals_only && slice.has_line && slice.number == 0) totals[part] = carry;
    }
}

// ---- The routines. `room` is the number of results.

template <template <class> class Of, class T, class Result>
INLINE void scan(const T *x, Result *result, u64 *totals, i64 lines, i64 length, i64 inner, i64 parts,
                 i64 most_slices, i64 room, i64 totals_only) {
    using Kind = Of<T>;
    scan_lines<Kind>({lines, length, inner, parts, most_slices, totals_only}, totals,
                     [&](i64 at, i64 index) { return Kind::value(x[at], index); },
                     [&](i64 at, i64, typename Kind::Value value) { result[at] = Kind::result(value); });
}

template <class T>
INLINE void scan_recurrence(const T *factors, const T *addends, T *result, u64 *totals, i64 lines, i64 length,
                            i64 inner, i64 parts, i64 most_slices, i64 room, i64 totals_only) {
    scan_lines<Recurrence>({lines, length, inner, parts, most_slices, totals_only}, totals,
                           [&](i64 at, i64) { return Recurrence::Value{scaled(factors[at], 0), addends[at]}; },
                           [&](i64 at, i64, Recurrence::Value value) { result[at] = (T)value.addend; });
}

template <class Flag>
INLINE void list_true(const Flag *mask, i64 *indices, u64 *totals, i64 lines, i64 length, i64 inner, i64 parts,
                      i64 most_slices, i64 room, i64 totals_only) {
    scan_lines<Sums<i64>>({lines, length, inner, parts, most_slices, totals_only}, totals,
                          [&](i64 at, i64) { return (u64)(mask[at] != 0); },
                          [&](i64 at, i64, u64 count) {
                              if (mask[at] && (i64)count <= room) indices[count - 1] = at;
                              for (i64 i = count; at == length - 1 && i < room; i++) indices[i] = 0;
                          });
}

#endif
