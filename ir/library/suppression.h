/* Non-maximum suppression of boxes. */
#pragma once

#include "ir/compose.h"

typedef enum BoxForm {
    BOX_ANY_CORNERS,  /* two opposite corners */
    BOX_CENTERED,     /* the center and then the size */
    BOX_LOW_AND_HIGH, /* a box whose second corner is not above its first is empty */
} BoxForm;

typedef struct Suppression {
    Value *boxes;  /* [images, boxes, 4] */
    Value *scores; /* [images, classes, boxes] */
    BoxForm form;
    /* Scalars. A box is dropped if its intersection over union with a chosen one is over `most_overlap`, or
     * if its score is not over `least_score`, which may be NULL. */
    Value *most_boxes, *most_overlap, *least_score;
} Suppression;

/* int64 [chosen, 3]: the image, the class and the box, with the best of each image and class first. */
Value *build_suppression(Builder *b, const Suppression *suppression);
/* torchvision's nms: of boxes [count, 4] with scores [count], the indices of the chosen, the best first. */
Value *build_nms(Builder *b, Value *boxes, Value *scores, double most_overlap);
