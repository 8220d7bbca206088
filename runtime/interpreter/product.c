/* A blocked matrix product: a block of the right operand is widened into panels that stay in the cache, and a
 * tile of sums stays in registers while a panel goes by. */
#include "runtime/interpreter/product.h"

#include "support/integers.h"

#include <string.h>

enum { TILE_ROWS = 4, TILE_COLUMNS = 8, BLOCK_DEPTH = 128, BLOCK_COLUMNS = 256 };

typedef struct Tile {
    Cell at[TILE_ROWS][TILE_COLUMNS];
} Tile;

/* Some rows of the left operand. */
typedef struct Strip {
    Cell at[TILE_ROWS][BLOCK_DEPTH];
} Strip;

typedef void (*TileKernel)(Tile *tile, const Strip *strip, const Cell *panel, int64_t depth);

Matrix matrix_in(const Array *array, int64_t first, int64_t columns) {
    return (Matrix){array->dtype, array->data, first, columns, 1};
}

Matrix matrix_of_cells(Domain domain, const Cell *cells, int64_t columns) {
    return (Matrix){domain == DOMAIN_REAL ? TJ_FLOAT64 : TJ_UINT64, cells, 0, columns, 1};
}

Matrix matrix_transposed(Matrix matrix) {
    return (Matrix){matrix.dtype, matrix.data, matrix.first, matrix.column_step, matrix.row_step};
}

static void add_integer_tile(Tile *tile, const Strip *strip, const Cell *panel, int64_t depth) {
    for (int64_t k = 0; k < depth; k++)
        for (int i = 0; i < TILE_ROWS; i++)
            for (int j = 0; j < TILE_COLUMNS; j++)
                tile->at[i][j].word += strip->at[i][k].word * panel[k * TILE_COLUMNS + j].word;
}

/* Half a row of a tile. The compiler maps it to whatever registers the target has. */
typedef double Lanes __attribute__((vector_size(TILE_COLUMNS / 2 * sizeof(double)), aligned(8), may_alias));

__attribute__((always_inline)) static inline void add_lanes(Tile *tile, const Strip *strip, const Cell *panel,
                                                            int64_t depth) {
    Lanes low[TILE_ROWS], high[TILE_ROWS], *sums = (Lanes *)tile;
    const Lanes *right = (const Lanes *)panel;
    for (int i = 0; i < TILE_ROWS; i++)
        low[i] = sums[2 * i], high[i] = sums[2 * i + 1];
    for (int64_t k = 0; k < depth; k++) {
        for (int i = 0; i < TILE_ROWS; i++) {
            low[i] += strip->at[i][k].real * right[2 * k];
            high[i] += strip->at[i][k].real * right[2 * k + 1];
        }
    }
    for (int i = 0; i < TILE_ROWS; i++)
        sums[2 * i] = low[i], sums[2 * i + 1] = high[i];
}

static void add_real_tile(Tile *tile, const Strip *strip, const Cell *panel, int64_t depth) {
    add_lanes(tile, strip, panel, depth);
}

#ifdef __x86_64__
__attribute__((target("avx"))) static void add_real_tile_avx(Tile *tile, const Strip *strip,
                                                             const Cell *panel, int64_t depth) {
    add_lanes(tile, strip, panel, depth);
}
#endif

static TileKernel tile_kernel(Domain domain) {
    if (domain != DOMAIN_REAL) return add_integer_tile;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx")) return add_real_tile_avx;
#endif
    return add_real_tile;
}

static Matrix from_corner(Matrix matrix, int64_t row, int64_t column) {
    matrix.first += row * matrix.row_step + column * matrix.column_step;
    return matrix;
}

static void load_row(Cell *cells, Matrix matrix, int64_t row, int64_t count) {
    cells_load(cells, count, matrix.dtype, matrix.data, matrix.first + row * matrix.row_step,
               matrix.column_step);
}

/* Into [panel, depth, TILE_COLUMNS], reading in whichever direction the matrix is dense. */
static void pack_panels(Cell *panels, Matrix block, int64_t depth, int64_t columns) {
    Cell line[BLOCK_COLUMNS];
    int64_t padded = round_up(columns, TILE_COLUMNS);
    if (block.column_step == 1) {
        memset(line + columns, 0, (padded - columns) * sizeof(Cell));
        for (int64_t k = 0; k < depth; k++) {
            load_row(line, block, k, columns);
            for (int64_t j = 0; j < padded; j += TILE_COLUMNS)
                memcpy(panels + j * depth + k * TILE_COLUMNS, line + j, TILE_COLUMNS * sizeof(Cell));
        }
        return;
    }
    for (int64_t j = 0; j < padded; j++) {
        if (j < columns) load_row(line, matrix_transposed(block), j, depth);
        if (j == columns) memset(line, 0, depth * sizeof(Cell));
        Cell *column = panels + (j - j % TILE_COLUMNS) * depth + j % TILE_COLUMNS;
        for (int64_t k = 0; k < depth; k++)
            column[k * TILE_COLUMNS] = line[k];
    }
}

static void copy_tile_row(Cell *to, const Cell *from, int64_t count) {
    if (count == TILE_COLUMNS)
        memcpy(to, from, TILE_COLUMNS * sizeof(Cell));
    else
        memcpy(to, from, count * sizeof(Cell));
}

static void add_block(const Multiplier *multiplier, Cell *sums, int64_t row_step, Matrix left,
                      ProductSize size) {
    TileKernel kernel = tile_kernel(multiplier->domain);
    Strip strip;
    Tile tile = {0};
    for (int64_t row = 0; row < size.rows; row += TILE_ROWS) {
        int64_t height = min_int(TILE_ROWS, size.rows - row);
        for (int64_t i = 0; i < height; i++)
            load_row(strip.at[i], left, row + i, size.depth);
        for (int64_t i = height; i < TILE_ROWS; i++)
            memset(strip.at[i], 0, size.depth * sizeof(Cell));
        for (int64_t column = 0; column < size.columns; column += TILE_COLUMNS) {
            int64_t width = min_int(TILE_COLUMNS, size.columns - column);
            Cell *corner = sums + row * row_step + column;
            for (int64_t i = 0; i < height; i++)
                copy_tile_row(tile.at[i], corner + i * row_step, width);
            kernel(&tile, &strip, multiplier->panels + column * size.depth, size.depth);
            for (int64_t i = 0; i < height; i++)
                copy_tile_row(corner + i * row_step, tile.at[i], width);
        }
    }
}

bool add_product(Multiplier *multiplier, Cell *sums, int64_t row_step, Matrix left, Matrix right,
                 ProductSize size) {
    int64_t needed =
        min_int(size.depth, BLOCK_DEPTH) * round_up(min_int(size.columns, BLOCK_COLUMNS), TILE_COLUMNS);
    if (needed > multiplier->panel_cells) {
        multiplier->panels = ARENA_NEW(multiplier->arena, Cell, needed);
        if (!multiplier->panels) return false;
        multiplier->panel_cells = needed;
    }
    for (int64_t column = 0; column < size.columns; column += BLOCK_COLUMNS) {
        for (int64_t k = 0; k < size.depth; k += BLOCK_DEPTH) {
            ProductSize block = {size.rows, min_int(BLOCK_DEPTH, size.depth - k),
                                 min_int(BLOCK_COLUMNS, size.columns - column)};
            pack_panels(multiplier->panels, from_corner(right, k, column), block.depth, block.columns);
            add_block(multiplier, sums + column, row_step, from_corner(left, 0, k), block);
        }
    }
    return true;
}
