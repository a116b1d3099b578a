#ifndef KILN_GENERATOR_FRONTEND_ONNX_TENSOR_DATA_H_
#define KILN_GENERATOR_FRONTEND_ONNX_TENSOR_DATA_H_

// Reads the values of ONNX tensors. An error's message continues a sentence
// that begins with the tensor's name.

#include <string>

#include "absl/status/statusor.h"
#include "ir/array.h"

namespace onnx {
class SparseTensorProto;
class TensorProto;
}  // namespace onnx

namespace kiln {

// External data must lie in the folder of `model_path`, or below it.
absl::StatusOr<Array> ReadOnnxTensor(const onnx::TensorProto& proto,
                                     const std::string& model_path);
absl::StatusOr<Array> ReadOnnxTensor(const onnx::SparseTensorProto& proto,
                                     const std::string& model_path);

// A file that holds one TensorProto, as ONNX's test data does.
absl::StatusOr<Array> ReadOnnxTensorFile(const std::string& path);

}  // namespace kiln

#endif  // KILN_GENERATOR_FRONTEND_ONNX_TENSOR_DATA_H_
