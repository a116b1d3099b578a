#ifndef KILN_GENERATOR_OPS_QUANTIZATION_H_
#define KILN_GENERATOR_OPS_QUANTIZATION_H_

// The symbolic ops from which every quantized op is made. generator/quantize
// gives them their computations.
//
// A scale or a zero point is a scalar, or has the rank of the tensor that it
// belongs to and broadcasts to that. So no node names an axis, and permuting a
// tensor's axes permutes those of its scale and zero point alike.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "generator/ops/window.h"

namespace kiln {

// Elementwise. Inputs: x, scale, zero point.
inline constexpr std::string_view kQuantize = "quantize";
inline constexpr std::string_view kDequantize = "dequantize";
// Elementwise. Inputs: x, its zero point, the ratio of its scale to the
// result's, and the result's zero point.
inline constexpr std::string_view kRequantize = "requantize";
// i32 results. Inputs: two 8-bit operands, and then their zero points.
inline constexpr std::string_view kMatmulInteger = "matmul_integer";
inline constexpr std::string_view kConvInteger = "conv_integer";

// The options of a kConvInteger node, whose "group" is a further attribute.
WindowOptions WindowOptionsOf(
    const std::map<std::string, std::vector<int64_t>>& attributes);

}  // namespace kiln

#endif  // KILN_GENERATOR_OPS_QUANTIZATION_H_
