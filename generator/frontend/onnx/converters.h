#ifndef KILN_GENERATOR_FRONTEND_ONNX_CONVERTERS_H_
#define KILN_GENERATOR_FRONTEND_ONNX_CONVERTERS_H_

#include <map>
#include <string_view>

#include "generator/frontend/onnx/node.h"

namespace kiln {

// By op type, or "<domain>.<op type>" outside the default domain.
using Converters = std::map<std::string_view, Converter>;

// Every family's. An op that has none is expanded if it is an ONNX function.
const Converters& AllConverters();

// Each is defined in the file that is named like it.
Converters MathConverters();
Converters TensorConverters();
Converters LayerConverters();
Converters ControlConverters();
Converters QuantizedConverters();

}  // namespace kiln

#endif  // KILN_GENERATOR_FRONTEND_ONNX_CONVERTERS_H_
