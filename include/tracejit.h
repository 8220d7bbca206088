/* tracejit: trace, check, save, compile and train tensor programs. This header includes the whole API. */
#ifndef TRACEJIT_H
#define TRACEJIT_H

#include <tracejit/aot.h>
#include <tracejit/autocast.h>
#include <tracejit/base.h>
#include <tracejit/check.h>
#include <tracejit/context.h>
#include <tracejit/custom.h>
#include <tracejit/debug.h>
#include <tracejit/dlpack.h>
#include <tracejit/files.h>
#include <tracejit/function.h>
#include <tracejit/generate.h>
#include <tracejit/graph.h>
#include <tracejit/metadata.h>
#include <tracejit/module.h>
#include <tracejit/nn.h>
#include <tracejit/onnx.h>
#include <tracejit/ops.h>
#include <tracejit/quantize.h>
#include <tracejit/script.h>
#include <tracejit/state.h>
#include <tracejit/tensor.h>
#include <tracejit/train.h>

#endif
