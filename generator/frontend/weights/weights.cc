#include "generator/frontend/weights/weights.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "ir/reference/evaluate.h"
#include "nlohmann/json.hpp"
#include "re2/re2.h"

namespace kiln {
namespace {

using Arrays = std::map<std::string, Array>;

constexpr size_t kMaxRank = 32;
constexpr uint64_t kMaxHeaderBytes = 16 << 20;
constexpr int64_t kMaxElements = int64_t{1} << 48;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Removes a little-endian length of `width` bytes, and then that many bytes,
// from the front of `bytes`.
absl::StatusOr<std::string_view> TakeHeader(std::string_view& bytes,
                                            size_t width) {
  if (bytes.size() < width) return Invalid("the file ends before its header");
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), width);
  if (length > bytes.size() - width || length > kMaxHeaderBytes) {
    return Invalid("the header claims ", length, " bytes, in a file of ",
                   bytes.size(), "; the most allowed is ", kMaxHeaderBytes);
  }
  const std::string_view header = bytes.substr(width, length);
  bytes.remove_prefix(width + length);
  return header;
}

// Checks the shape against the size of `data` before allocating anything.
absl::StatusOr<Array> MakeArray(const std::string& name, DType type,
                                const std::vector<int64_t>& shape,
                                std::string_view data) {
  if (shape.size() > kMaxRank) {
    return Invalid("`", name, "` has more than ", kMaxRank, " axes");
  }
  const std::string what = absl::StrCat("`", name, "` is ", Name(type), "[",
                                        absl::StrJoin(shape, ", "), "]");
  int64_t elements = 1;
  for (const int64_t extent : shape) {
    if (extent < 0 || extent > kMaxElements / elements) {
      return Invalid(what, ", which is not a possible shape");
    }
    elements *= std::max<int64_t>(extent, 1);
  }
  const int64_t needed =
      std::ranges::count(shape, 0) > 0 ? 0 : elements * ByteSize(type);
  if (needed != std::ssize(data)) {
    return Invalid(what, ", which takes ", needed, " bytes, but it has ",
                   data.size());
  }
  Array array(type, shape);
  std::ranges::copy(data, array.data<char>());
  if (type == DType::kBool) {
    for (std::byte& b : array.bytes()) b = std::min(b, std::byte{1});
  }
  return array;
}

std::optional<std::vector<int64_t>> Naturals(const nlohmann::json& entry,
                                             const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> values;
  for (const nlohmann::json& item : *list) {
    if (!item.is_number_unsigned() || item.get<int64_t>() < 0) {
      return std::nullopt;
    }
    values.push_back(item.get<int64_t>());
  }
  return values;
}

absl::StatusOr<Arrays> ParseSafetensors(std::string_view bytes) {
  ABSL_ASSIGN_OR_RETURN(const std::string_view text, TakeHeader(bytes, 8));
  const auto header =
      nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return Invalid("the header is not a JSON object");
  Arrays arrays;
  int64_t unclaimed = std::ssize(bytes);
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const auto shape = Naturals(entry, "shape");
    const auto range = Naturals(entry, "data_offsets");
    const auto dtype = entry.find("dtype");
    if (!shape || !range || range->size() != 2 || dtype == entry.end() ||
        !dtype->is_string()) {
      return Invalid("`", name,
                     "` needs a dtype, a shape and two data_offsets");
    }
    const auto spelling = dtype->get<std::string>();
    const auto type = ParseDType(absl::AsciiStrToLower(spelling));
    if (!type) {
      return Invalid("`", name, "` has the unsupported type ", spelling);
    }
    const int64_t begin = range->front();
    const int64_t end = range->back();
    if (begin > end || end > std::ssize(bytes)) {
      return Invalid("`", name, "` lies at bytes ", begin, " to ", end,
                     ", but the data ends at ", bytes.size());
    }
    unclaimed -= end - begin;
    if (unclaimed < 0) return Invalid("the tensors overlap");
    ABSL_ASSIGN_OR_RETURN(
        arrays[name],
        MakeArray(name, *type, *shape, bytes.substr(begin, end - begin)));
  }
  return arrays;
}

absl::StatusOr<Array> ReverseAxes(const Array& array) {
  std::vector<Expr> indices;
  indices.reserve(array.shape().size());
  for (const int64_t extent : array.shape()) {
    indices.push_back(Var(absl::StrCat("i", indices.size()), Index(extent)));
  }
  const Stage transpose = {.results = {"to"},
                           .axes = {indices.rbegin(), indices.rend()},
                           .values = {Read("from", array.type(), indices)}};
  ABSL_ASSIGN_OR_RETURN(const std::vector<Array> results,
                        EvaluateStage(transpose, {{"from", array}}));
  return results.front();
}

// NumPy's `descr` without its byte order, such as "f4".
std::optional<DType> NumpyType(std::string_view code) {
  if (code == "b1") return DType::kBool;
  std::string kind;
  int bytes = 0;
  if (!RE2::FullMatch(code, "([fiu])([1248])", &kind, &bytes)) {
    return std::nullopt;
  }
  return ParseDType(absl::StrCat(kind, 8 * bytes));
}

absl::StatusOr<Arrays> ParseNpy(const std::string& name,
                                std::string_view bytes) {
  if (!absl::ConsumePrefix(&bytes, "\x93NUMPY") || bytes.size() < 2) {
    return Invalid("this is not a .npy file");
  }
  const int version = static_cast<unsigned char>(bytes.front());
  if (version < 1 || version > 3) {
    return Invalid("version ", version, " of the .npy format is unknown");
  }
  bytes.remove_prefix(2);
  ABSL_ASSIGN_OR_RETURN(const std::string_view header,
                        TakeHeader(bytes, version == 1 ? 2 : 4));
  std::string order;
  std::string code;
  std::string fortran;
  std::string extents;
  if (!RE2::PartialMatch(header, R"(['"]descr['"]\s*:\s*['"]([<>|=]?)([^'"]*))",
                         &order, &code) ||
      !RE2::PartialMatch(header, R"(['"]fortran_order['"]\s*:\s*(True|False))",
                         &fortran) ||
      !RE2::PartialMatch(header, R"(['"]shape['"]\s*:\s*\(([^)]*)\))",
                         &extents)) {
    return Invalid("the header does not describe a plain array");
  }
  const std::optional<DType> type = NumpyType(code);
  if (!type) return Invalid("the type `", order, code, "` is unsupported");
  std::vector<int64_t> shape;
  for (const auto extent :
       absl::StrSplit(extents, ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(extent, &shape.emplace_back())) {
      return Invalid("the header's shape is not a list of integers");
    }
  }
  if (fortran == "True") std::ranges::reverse(shape);
  ABSL_ASSIGN_OR_RETURN(Array array, MakeArray(name, *type, shape, bytes));
  if (order == ">") {
    const int width = ByteSize(*type);
    for (int64_t i = 0; i < array.size(); ++i) {
      std::ranges::reverse(array.bytes().subspan(i * width, width));
    }
  }
  if (fortran == "True") {
    ABSL_ASSIGN_OR_RETURN(array, ReverseAxes(array));
  }
  return Arrays{{name, array}};
}

}  // namespace

absl::StatusOr<Arrays> ParseWeights(std::string_view path,
                                    std::string_view bytes) {
  const std::filesystem::path file(path);
  absl::StatusOr<Arrays> arrays =
      Invalid("weights must be a .safetensors or a .npy file");
  if (file.extension() == ".safetensors") arrays = ParseSafetensors(bytes);
  if (file.extension() == ".npy") arrays = ParseNpy(file.stem(), bytes);
  if (arrays.ok()) return arrays;
  return Invalid(path, ": error: ", arrays.status().message());
}

}  // namespace kiln
