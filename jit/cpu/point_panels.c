#include "jit/cpu/point_panels.h"

bool point_panels_open(PointPanels *panels, const Gemm *gemm, const GemmTile *tile, Fused *owner) {
    Arena *arena = gemm->l->arena;
    panels->buffer = gemm_new_panels(gemm, tile);
    Fused *packer = add_packer(gemm->l, owner, gemm->right_value, panels->buffer);
    if (!packer) return false;
    panels->k = packer->k;
    Dim batch_size;
    panels->address = gemm_span_panels(gemm, tile, packer, 1, &panels->place, &panels->site, &batch_size);
    panels->site.disjoint = true;
    panels->point_size =
        dim_mul(arena, batch_size, dim_product(arena, (Dims){gemm->batch.at + 1, gemm->batch.count - 1}));
    return true;
}

void point_panels_store(const PointPanels *panels, int point, Expr *mapped) {
    Arena *arena = panels->k->arena;
    kernel_store(panels->k, panels->buffer,
                 dim_add(arena, panels->address, dim_scale(arena, panels->point_size, point)), mapped, NULL);
}
