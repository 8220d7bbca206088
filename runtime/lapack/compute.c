/* Each op on one matrix. LAPACK's matrices are column-major, so most are transposed on the way in and out.
 * What iterates, or searches for pivots in two directions, is never given a NaN or an infinity. */
#include "runtime/lapack/lapack.h"
#include "support/integers.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

typedef const int *Int;
typedef const char *Letter;

#define LAPACK_FUNCTION(name, parameters) typedef void name##_type parameters;
#include "runtime/lapack/functions.def"
#undef LAPACK_FUNCTION

#define CALL(job, name) ((name##_type *)(job)->functions[LAPACK_##name])

enum { BLOCK = 64 /* columns: room for LAPACK's blocked algorithms */, TILE = 16 };

typedef struct Job {
    const LapackFunction *functions;
    const MatrixProblem *problem;
    void *const *arrays;
    int64_t index;
    int m, n, k; /* k is the lesser */
    double *work;
    int room; /* that is left at `work` */
} Job;

static double *reals(const Job *job, int array, int count) {
    return (double *)job->arrays[array] + job->index * count;
}

static int *integers(const Job *job, int array, int count) {
    return (int *)job->arrays[array] + job->index * count;
}

static double *take_work(Job *job, int count) {
    double *taken = job->work;
    job->work += count;
    job->room -= count;
    return taken;
}

/* `from` is row-major. */
static void transpose(double *to, const double *from, int64_t rows, int64_t columns) {
    for (int64_t first = 0; first < rows; first += TILE)
        for (int64_t j = 0; j < columns; j++)
            for (int64_t i = first; i < min_int(first + TILE, rows); i++)
                to[j * rows + i] = from[i * columns + j];
}

static double *column_major_copy(Job *job, int array, int rows, int columns) {
    double *copy = take_work(job, rows * columns);
    transpose(copy, reals(job, array, rows * columns), rows, columns);
    return copy;
}

static void copy_symmetric_part(double *to, const double *from, int64_t n) {
    transpose(to, from, n, n);
    for (int64_t i = 0; i < n * n; i++)
        if (to[i] != from[i]) to[i] = to[i] / 2 + from[i] / 2;
}

static void fill(double *x, int64_t count, double value) {
    for (int64_t i = 0; i < count; i++)
        x[i] = value;
}

static void clear_above_diagonal(double *x, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        fill(x + i * n + i + 1, n - i - 1, 0);
}

static bool all_finite(const double *x, int count) {
    for (int i = 0; i < count; i++)
        if (!isfinite(x[i])) return false;
    return true;
}

static void factor_lu(Job *job) {
    int m = job->m, n = job->n, info;
    double *a = column_major_copy(job, 0, m, n);
    CALL(job, dgetrf)(&m, &n, a, &m, integers(job, 2, job->k), &info);
    transpose(reals(job, 1, m * n), a, n, m);
}

static void factor_qr(Job *job) {
    int m = job->m, n = job->n, info;
    double *a = column_major_copy(job, 0, m, n);
    CALL(job, dgeqrf)(&m, &n, a, &m, reals(job, 2, job->k), job->work, &job->room, &info);
    transpose(reals(job, 1, m * n), a, n, m);
}

/* Some LAPACKs go on past a NaN. */
static void factor_cholesky(Job *job) {
    int n = job->n, info, good = 0;
    double *a = reals(job, 1, n * n);
    copy_symmetric_part(a, reals(job, 0, n * n), n);
    CALL(job, dpotrf)("U", &n, a, &n, &info, 1);
    while (good < (info ? info - 1 : n) && a[(int64_t)good * (n + 1)] > 0)
        good++;
    fill(a + (int64_t)good * n, (int64_t)(n - good) * n, NAN);
    clear_above_diagonal(a, n);
}

/* Read as column-major, the operands make the transposed system. */
static void solve_triangular(Job *job) {
    int m = job->m, n = job->n;
    double *x = memcpy(reals(job, 2, m * n), reals(job, 1, m * n), sizeof *x * (size_t)(m * n));
    const char *triangle = job->problem->upper ? "L" : "U";
    CALL(job, dtrsm)("R", triangle, "N", "N", &n, &m, &(double){1}, reals(job, 0, m * m), &m, x, &n, 1, 1, 1,
                     1);
}

static void find_eigenvalues(Job *job) {
    int n = job->n, integer_room = 5 * n + 3, info = 1;
    bool only = job->problem->values_only;
    double *a = take_work(job, n * n), *values = reals(job, 1, n);
    int *spare = (int *)take_work(job, integer_room);
    copy_symmetric_part(a, reals(job, 0, n * n), n);
    if (all_finite(a, n * n))
        CALL(job, dsyevd)(only ? "N" : "V", "L", &n, a, &n, values, job->work, &job->room, spare,
                          &integer_room, &info, 1, 1);
    if (info) {
        fill(values, n, NAN);
        fill(a, (int64_t)n * n, NAN);
    }
    if (!only) transpose(reals(job, 2, n * n), a, n, n);
}

static void find_singular_values(Job *job) {
    int m = job->m, n = job->n, k = job->k, info = 1;
    int vectors = job->problem->values_only ? 0 : k;
    double *a = column_major_copy(job, 0, m, n), *values = reals(job, 1, k);
    double *u = take_work(job, m * vectors), *vt = take_work(job, vectors * n);
    int *spare = (int *)take_work(job, 4 * k);
    if (all_finite(a, m * n))
        CALL(job, dgesdd)(vectors ? "S" : "N", &m, &n, a, &m, values, u, &m, vt, &k, job->work, &job->room,
                          spare, &info, 1);
    if (info) {
        fill(values, k, NAN);
        fill(u, (int64_t)m * vectors, NAN);
        fill(vt, (int64_t)vectors * n, NAN);
    }
    if (!vectors) return;
    transpose(reals(job, 2, m * k), u, k, m);
    transpose(reals(job, 3, k * n), vt, n, k);
}

static void factor_ldl(Job *job) {
    int n = job->n, info, *pivots = integers(job, 2, n);
    double *a = take_work(job, n * n), *result = reals(job, 1, n * n);
    copy_symmetric_part(a, reals(job, 0, n * n), n);
    if (all_finite(a, n * n)) {
        CALL(job, dsytrf)("L", &n, a, &n, pivots, job->work, &job->room, &info, 1);
    } else {
        fill(a, (int64_t)n * n, NAN);
        for (int i = 0; i < n; i++)
            pivots[i] = i + 1;
    }
    transpose(result, a, n, n);
    clear_above_diagonal(result, n);
}

/* LAPACK follows them unchecked. */
static bool are_ldl_pivots(const int *pivots, int n) {
    bool inside_pair = false;
    for (int i = 0; i < n; i++) {
        if (pivots[i] == 0 || pivots[i] > n || pivots[i] < -n || (inside_pair && pivots[i] > 0)) return false;
        inside_pair = pivots[i] < 0 && !inside_pair;
    }
    return !inside_pair;
}

static void solve_ldl(Job *job) {
    int m = job->m, n = job->n, info;
    const int *pivots = integers(job, 1, m);
    double *a = column_major_copy(job, 0, m, m), *x = column_major_copy(job, 2, m, n);
    if (are_ldl_pivots(pivots, m))
        CALL(job, dsytrs)("L", &m, &n, a, &m, pivots, x, &m, &info, 1);
    else
        fill(x, (int64_t)m * n, NAN);
    transpose(reals(job, 3, m * n), x, n, m);
}

/* The copies that each function above takes, and what LAPACK's manual asks for beside them. */
Dim lapack_room(Arena *arena, Op op, const Attrs *attrs, Dim rows, Dim columns) {
    Dim matrix = dim_mul(arena, rows, columns), k = dim_min(arena, rows, columns);
    Dim blocked = dim_add(arena, matrix, dim_scale(arena, dim_add(arena, rows, columns), 2 * BLOCK));
    bool vectors = attrs->mode != MODE_VALUES;
    switch (op) {
    case OP_LU: return matrix;
    case OP_QR:
    case OP_LDL: return blocked;
    case OP_LDL_SOLVE: return dim_add(arena, matrix, dim_mul(arena, rows, rows));
    case OP_EIGH: return vectors ? dim_add(arena, blocked, dim_scale(arena, matrix, 2)) : blocked;
    case OP_SVD:
        if (!vectors) return blocked;
        return dim_add(arena, dim_add(arena, blocked, matrix), dim_scale(arena, dim_mul(arena, k, k), 5));
    default: return dim_const(1);
    }
}

void lapack_compute(const LapackFunction *functions, const MatrixProblem *problem, void *const *arrays,
                    int64_t index, double *work) {
    int m = (int)problem->rows, n = (int)problem->columns;
    Job job = {functions, problem, arrays, index, m, n, m < n ? m : n, work, (int)problem->room};
    /* OpenBLAS's serial build hands out its buffers without a lock. */
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    bool takes_turns = openblas_threading(functions[LAPACK_THREADING]) == OPENBLAS_SERIAL;
    if (takes_turns) pthread_mutex_lock(&turn);
    switch (problem->op) {
    case OP_LU: factor_lu(&job); break;
    case OP_QR: factor_qr(&job); break;
    case OP_CHOLESKY: factor_cholesky(&job); break;
    case OP_TRIANGULAR_SOLVE: solve_triangular(&job); break;
    case OP_EIGH: find_eigenvalues(&job); break;
    case OP_SVD: find_singular_values(&job); break;
    case OP_LDL: factor_ldl(&job); break;
    default: solve_ldl(&job);
    }
    if (takes_turns) pthread_mutex_unlock(&turn);
}
