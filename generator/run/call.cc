#include "generator/run/call.h"

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "generator/worker/harness.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/index.h"
#include "ir/reference/evaluate.h"
#include "ir/visit.h"
#include "runtime/kiln_abi.h"
#include "runtime/kiln_cuda_script.h"
#include "targets/cpu/jit.h"

namespace kiln {

absl::StatusOr<Arguments> Arguments::Bind(const Function& function,
                                          const std::vector<Array>& inputs,
                                          const Substitution& sizes) {
  if (inputs.size() != function.inputs.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat(function.name, " takes ", function.inputs.size(),
                     " inputs, not ", inputs.size()));
  }
  Arguments arguments;
  for (const auto& [name, tensor] : function.inputs) {
    const Array& input = inputs[arguments.inputs++];
    const std::vector<int64_t> shape = ShapeAt(tensor, sizes);
    if (input.type() != tensor.type || input.shape() != shape) {
      return absl::InvalidArgumentError(absl::StrCat(
          "input `", name, "` of ", function.name, " is ", Name(tensor.type),
          "[", absl::StrJoin(shape, ", "), "], but was given ",
          Name(input.type()), "[", absl::StrJoin(input.shape(), ", "), "]"));
    }
    arguments.buffers.push_back(input.Clone());
  }
  for (const auto& [name, tensor] : function.outputs) {
    arguments.buffers.emplace_back(tensor.type, ShapeAt(tensor, sizes));
  }
  for (const Update& update : function.updates) {
    arguments.inouts.push_back(update.input);
  }
  for (const Expr size : function.sizes) {
    arguments.sizes.push_back(Bound(Substitute(size, sizes)));
  }
  return arguments;
}

std::vector<Array> Arguments::Results() const {
  std::vector<Array> results(buffers.begin() + inputs, buffers.end());
  for (const int i : inouts) results.push_back(buffers[i]);
  return results;
}

CallData Arguments::ToCallData(bool gpu) const {
  CallData data{.gpu = gpu, .buffers = {}, .sizes = sizes};
  for (const Array& buffer : buffers) {
    data.buffers.push_back(
        {std::ssize(data.buffers) < inputs ? CallData::Role::kInput
                                           : CallData::Role::kOutput,
         ByteSize(buffer.type()),
         std::string(buffer.data<char>(), buffer.bytes().size())});
  }
  for (const int i : inouts) data.buffers[i].role = CallData::Role::kInout;
  return data;
}

absl::Status StatusOf(const Outcome& outcome) {
  if (outcome.ok()) return absl::OkStatus();
  if (!outcome.fault.empty()) return absl::InternalError(outcome.fault);
  return {outcome.code == KILN_BAD_INDEX
              ? absl::StatusCode::kOutOfRange
              : absl::StatusCode::kFailedPrecondition,
          kiln_status_message(outcome.code)};
}

absl::StatusOr<NativeCode> NativeCode::Load(
    std::string_view object, int64_t workspace_bytes,
    std::map<std::string, void*> externs) {
  externs["kiln_cuda_call_2"] = reinterpret_cast<void*>(&kiln_cuda_call_2);
  externs["kiln_cuda_load_2"] = reinterpret_cast<void*>(&kiln_cuda_load_2);
  ABSL_ASSIGN_OR_RETURN(const cpu::LoadedObject loaded,
                        cpu::LoadedObject::Load(object, externs));
  ABSL_ASSIGN_OR_RETURN(const cpu::EntryPoint entry, loaded.Find(kEntrySymbol));
  return NativeCode{loaded, {entry, workspace_bytes}};
}

}  // namespace kiln
