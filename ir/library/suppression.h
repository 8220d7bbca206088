/* Non-maximum suppression of boxes. */
#pragma once

#include "ir/compose.h"

typedef struct Suppression {
    Value
        *boxes; /* [images, boxes, 4]: two opposite corners, or if `centered` the center and then the size */
    Value *scores; /* [images, classes, boxes] */
    bool centered;
    /* Scalars. A box is dropped if its intersection over union with a chosen one is over `most_overlap`, or
     * if its score is not over `least_score`, which may be NULL. */
    Value *most_boxes, *most_overlap, *least_score;
} Suppression;

/* int64 [chosen, 3]: the image, the class and the box, with the best of each image and class first. */
Value *build_suppression(Builder *b, const Suppression *suppression);
