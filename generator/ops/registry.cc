#include "generator/ops/registry.h"

#include <string_view>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "generator/ops/families.h"
#include "generator/ops/op.h"

namespace kiln {
namespace {

using OpsByName = absl::flat_hash_map<std::string_view, const OpDef*>;

OpsByName IndexOps() {
  OpsByName ops;
  for (const OpFamily& family : OpFamilies()) {
    for (const OpDef& op : family.ops) {
      std::vector<std::string_view> names = op.aliases;
      names.push_back(op.name);
      for (const std::string_view name : names) {
        CHECK(ops.emplace(name, &op).second) << name << " is defined twice";
      }
    }
  }
  return ops;
}

}  // namespace

const std::vector<OpFamily>& OpFamilies() {
  static const absl::NoDestructor<std::vector<OpFamily>> kFamilies({
      {"Arithmetic", ArithmeticOps()},
      {"Activations", ActivationOps()},
      {"Views", ViewOps()},
      {"Making and joining tensors", AssemblyOps()},
      {"Indexing by data", IndexingOps()},
      {"Reductions, scans and sorts", ReductionOps()},
      {"Products", ProductOps()},
      {"Linear algebra", LinearAlgebraOps()},
      {"Convolution", ConvolutionOps()},
      {"Pooling", PoolingOps()},
      {"Resampling", ResamplingOps()},
      {"Softmax, norms and attention", NormalizationOps()},
      {"Recurrent layers", RecurrentOps()},
      {"Signals", SignalOps()},
      {"Quantization", QuantizationOps()},
  });
  return *kFamilies;
}

const OpDef* FindOp(std::string_view name) {
  static const absl::NoDestructor<OpsByName> kOps(IndexOps());
  const auto it = kOps->find(name);
  return it == kOps->end() ? nullptr : it->second;
}

}  // namespace kiln
