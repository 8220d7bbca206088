/* How an ONNX file holds a buffer that each call updates: as an input whose initializer is its value, and an
 * output that is its next value. An entry of the model's metadata pairs the two. */
#pragma once

/* The input's name follows in the key. The value is the output's name. */
#define ONNX_STATE_KEY "tracejit.state:"
