#include "generator/frontend/onnx/tensor_data.h"

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <ios>
#include <string>
#include <system_error>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "generator/frontend/onnx/node.h"
#include "generator/ops/shapes.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "onnx/onnx_pb.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

// Checked before any memory is taken for the values.
struct Layout {
  DType type;
  Integers shape;
  int64_t elements = 1;

  int64_t bytes() const { return elements * ByteSize(type); }
};

absl::StatusOr<Layout> LayoutOf(int32_t code, const Integers& shape) {
  ABSL_ASSIGN_OR_RETURN(const DType type, FromOnnxType(code));
  ABSL_RETURN_IF_ERROR(CheckShape(ToShape(shape)));
  Layout layout = {type, shape};
  for (const int64_t extent : shape) layout.elements *= extent;
  return layout;
}

bool IsWithin(const fs::path& relative) {
  return !relative.empty() && relative.is_relative() &&
         !absl::c_linear_search(relative, "..");
}

// Build sandboxes and download caches make every file a link, the model too. So
// links are followed, but only to below the folder that the model is in or the
// one that it links to.
absl::StatusOr<fs::path> Locate(const std::string& location,
                                const fs::path& model) {
  std::error_code error;
  const fs::path folder = fs::absolute(model, error).parent_path();
  if (IsWithin(location) && location.find('\0') == std::string::npos) {
    fs::path file = fs::canonical(folder / location, error);
    if (error || !fs::is_regular_file(file, error)) {
      return Invalid("has its data in \"", location,
                     "\", which is not a file in the model's folder");
    }
    for (const fs::path& root : {fs::canonical(folder, error),
                                 fs::canonical(model, error).parent_path()}) {
      if (IsWithin(file.lexically_relative(root))) return file;
    }
  }
  return Invalid("has its data in \"", location,
                 "\", which is outside the model's folder");
}

absl::StatusOr<Array> ReadExternal(const onnx::TensorProto& proto,
                                   const Layout& layout,
                                   const std::string& model_path) {
  std::string location;
  uint64_t offset = 0;
  uint64_t length = layout.bytes();
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if ((entry.key() == "offset" &&
         !absl::SimpleAtoi(entry.value(), &offset)) ||
        (entry.key() == "length" &&
         !absl::SimpleAtoi(entry.value(), &length))) {
      return Invalid("has the external ", entry.key(), " \"", entry.value(),
                     "\"");
    }
  }
  ABSL_ASSIGN_OR_RETURN(const fs::path path, Locate(location, model_path));
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  if (error || length != static_cast<uint64_t>(layout.bytes()) ||
      offset > size || length > size - offset) {
    return Invalid("needs ", layout.bytes(), " bytes, but is given ", length,
                   " from offset ", offset, " of \"", location,
                   "\", which has ", size);
  }
  Array array(layout.type, layout.shape);
  std::ifstream file(path, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(offset));
  if (!file.read(array.data<char>(), layout.bytes())) {
    return Invalid("cannot be read from \"", location, "\"");
  }
  return array;
}

// A field holds each element in its low bytes, half types as their bits.
template <typename Field>
absl::StatusOr<Array> ReadField(const Field& field, const Layout& layout) {
  if (field.size() != layout.elements) {
    return Invalid("needs ", layout.elements, " values, but has ",
                   field.size());
  }
  Array array(layout.type, layout.shape);
  const size_t width = ByteSize(layout.type);
  for (int e = 0; e < field.size(); ++e) {
    std::memcpy(array.data<char>() + e * width, &field[e], width);
  }
  return array;
}

absl::StatusOr<Array> ReadBytes(const onnx::TensorProto& proto,
                                const Layout& layout,
                                const std::string& model_path) {
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    return ReadExternal(proto, layout, model_path);
  }
  if (proto.has_raw_data()) {
    if (std::ssize(proto.raw_data()) != layout.bytes()) {
      return Invalid("needs ", layout.bytes(), " bytes, but has ",
                     proto.raw_data().size());
    }
    Array array(layout.type, layout.shape);
    absl::c_copy(proto.raw_data(), array.data<char>());
    return array;
  }
  switch (layout.type) {
    case DType::kF32:
      return ReadField(proto.float_data(), layout);
    case DType::kF64:
      return ReadField(proto.double_data(), layout);
    case DType::kI64:
      return ReadField(proto.int64_data(), layout);
    case DType::kU32:
    case DType::kU64:
      return ReadField(proto.uint64_data(), layout);
    default:
      return ReadField(proto.int32_data(), layout);
  }
}

}  // namespace

absl::StatusOr<Array> ReadOnnxTensor(const onnx::TensorProto& proto,
                                     const std::string& model_path) {
  ABSL_ASSIGN_OR_RETURN(
      const Layout layout,
      LayoutOf(proto.data_type(), {proto.dims().begin(), proto.dims().end()}));
  ABSL_ASSIGN_OR_RETURN(Array array, ReadBytes(proto, layout, model_path));
  if (array.type() == DType::kBool) {
    for (std::byte& byte : array.bytes()) {
      if (byte != std::byte{0}) byte = std::byte{1};
    }
  }
  return array;
}

absl::StatusOr<Array> ReadOnnxTensor(const onnx::SparseTensorProto& proto,
                                     const std::string& model_path) {
  // Nothing in the file backs the dense size, so it has a limit of its own.
  constexpr int64_t kMaxDenseBytes = int64_t{1} << 30;
  ABSL_ASSIGN_OR_RETURN(const Layout layout,
                        LayoutOf(proto.values().data_type(),
                                 {proto.dims().begin(), proto.dims().end()}));
  if (layout.bytes() > kMaxDenseBytes) {
    return Unsupported("is sparse, and takes over 1 GiB when dense");
  }
  ABSL_ASSIGN_OR_RETURN(const Array values,
                        ReadOnnxTensor(proto.values(), model_path));
  ABSL_ASSIGN_OR_RETURN(const Array indices,
                        ReadOnnxTensor(proto.indices(), model_path));
  // Each value has an offset, or a coordinate for each axis.
  const Integers extents =
      indices.shape().size() == 1 ? Integers{layout.elements} : layout.shape;
  if (indices.size() != values.size() * std::ssize(extents)) {
    return Invalid("has sparse indices that do not match its values");
  }
  Array dense(layout.type, layout.shape);
  const int64_t width = ByteSize(layout.type);
  int64_t next = 0;
  for (int64_t v = 0; v < values.size(); ++v) {
    int64_t offset = 0;
    for (const int64_t extent : extents) {
      const int64_t index = indices.Integer(next++);
      if (index < 0 || index >= extent) {
        return Invalid("has the sparse index ", index,
                       ", which is out of range");
      }
      offset = offset * extent + index;
    }
    std::memcpy(dense.data<char>() + offset * width,
                values.data<char>() + v * width, width);
  }
  return dense;
}

absl::StatusOr<Array> ReadOnnxTensorFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  onnx::TensorProto proto;
  if (!file || !proto.ParseFromIstream(&file)) {
    return Invalid("cannot be read as an ONNX tensor");
  }
  return ReadOnnxTensor(proto, path);
}

}  // namespace kiln
