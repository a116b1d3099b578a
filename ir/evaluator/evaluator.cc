#include "ir/evaluator/evaluator.h"

#include <algorithm>
#include <deque>
#include <variant>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/evaluator/bytecode.h"
#include "ir/evaluator/interpreter.h"
#include "ir/evaluator/memory.h"
#include "ir/visit.h"

namespace kiln {
namespace {

using evaluator::Bytecode;
using evaluator::Bytes;
using Role = KernelArgument::Role;

// Owns the marks that say which bytes of some arrays are defined.
class Tracker {
 public:
  Bytes Track(const Array& array, bool defined) {
    arrays_.push_back(array);
    const Bytes bytes{array.bytes(),
                      marks_.emplace_back(array.bytes().size()).data()};
    bytes.Mark(defined);
    return bytes;
  }

 private:
  std::vector<Array> arrays_;
  std::deque<std::vector<std::byte>> marks_;
};

absl::Status CheckDefined(const Bytes& bytes, DType type,
                          std::string_view name) {
  const std::span marks(bytes.defined, bytes.values.size());
  const auto undefined = std::ranges::find(marks, std::byte{0});
  if (undefined == marks.end()) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat(name, "[", (undefined - marks.begin()) / ByteSize(type),
                   "] was never written, or depends on undefined memory"));
}

absl::Status CheckSizes(const std::vector<Expr>& sizes,
                        const std::vector<int64_t>& values) {
  if (sizes.size() != values.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "expected ", sizes.size(), " run-time sizes, not ", values.size()));
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto [least, bound] = sizes[i].bounds();
    if (values[i] < least || values[i] > bound) {
      return absl::InvalidArgumentError(
          absl::StrCat("the size ", sizes[i].name(), " is ", values[i],
                       ", outside [", least, ", ", bound, "]"));
    }
  }
  return absl::OkStatus();
}

absl::Status IndexStatus(bool bad_index) {
  return bad_index ? absl::OutOfRangeError(
                         "an index read from the data is out of range")
                   : absl::OkStatus();
}

absl::Status RunKernel(const Kernel& kernel, const Bytecode& code,
                       const std::vector<Bytes>& arguments,
                       const std::vector<int64_t>& sizes, bool& bad_index) {
  ABSL_RETURN_IF_ERROR(CheckSizes(kernel.sizes, sizes));
  evaluator::WatchedMemory memory(kernel, code, arguments);
  return evaluator::Interpret(code, sizes, memory, bad_index);
}

absl::Status CheckNoOverlap(const Kernel& kernel,
                            const std::vector<Bytes>& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Role role = kernel.arguments[i].role;
    if (role != Role::kOutput && role != Role::kTemporary) continue;
    for (size_t j = 0; j < arguments.size(); ++j) {
      const std::span<std::byte> a = arguments[i].values;
      const std::span<std::byte> b = arguments[j].values;
      if (i != j && std::max(a.data(), b.data()) <
                        std::min(a.data() + a.size(), b.data() + b.size())) {
        return absl::InternalError(absl::StrCat(
            kernel.arguments[i].buffer.name, " is written, and overlaps ",
            kernel.arguments[j].buffer.name));
      }
    }
  }
  return absl::OkStatus();
}

class ProgramEvaluator {
 public:
  ProgramEvaluator(const Program& program, const ProgramRun& run)
      : program_(program),
        run_(run),
        workspace_(
            tracker_.Track(Array(DType::kU8, {program.shared_bytes}), false)) {
    for (const Array& array : run.buffers) {
      buffers_.push_back(
          tracker_.Track(array, std::ssize(buffers_) < run.inputs));
    }
    for (size_t i = 0; i < run.sizes.size(); ++i) {
      values_.emplace_back(program.sizes[i], Index(run.sizes[i]));
    }
  }

  absl::Status Run(const InstructionSet& instructions) {
    for (const Kernel& kernel : program_.kernels) {
      ABSL_ASSIGN_OR_RETURN(code_.emplace_back(),
                            evaluator::Assemble(kernel, instructions));
    }
    ABSL_RETURN_IF_ERROR(Do(program_.actions));
    for (size_t i = 0; i < buffers_.size(); ++i) {
      ABSL_RETURN_IF_ERROR(CheckDefined(buffers_[i], run_.buffers[i].type(),
                                        absl::StrCat("argument ", i)));
    }
    return IndexStatus(bad_index_);
  }

 private:
  int64_t ValueOf(Expr index) const {
    return Substitute(index, values_).AsInt().value();
  }

  // Up to `most` bytes from `address`, as far as its space goes.
  absl::StatusOr<Bytes> At(const Address& address,
                           int64_t most = INT64_MAX) const {
    Bytes bytes = workspace_;
    if (address.space == Address::Space::kArgument) {
      bytes = buffers_.at(address.index);
    } else if (address.space == Address::Space::kConstant) {
      bytes = {program_.constants.at(address.index).bytes()};
    }
    const int64_t offset = ValueOf(address.offset);
    if (offset < 0 || offset > std::ssize(bytes.values)) {
      return absl::InternalError(absl::StrCat("the offset ", offset,
                                              " is outside its ",
                                              bytes.values.size(), " bytes"));
    }
    bytes = bytes.From(offset);
    bytes.values = bytes.values.first(std::min(most, std::ssize(bytes.values)));
    return bytes;
  }

  absl::Status Do(const std::vector<Action>& actions) {
    for (const Action& action : actions) {
      ABSL_RETURN_IF_ERROR(
          std::visit([this](const auto& op) { return Do(op); }, action.op));
    }
    return absl::OkStatus();
  }

  absl::Status Do(const KernelCall& call) {
    const Kernel& kernel = program_.kernels.at(call.kernel);
    std::vector<Bytes> arguments;
    for (const KernelArgument& argument : kernel.arguments) {
      ABSL_ASSIGN_OR_RETURN(
          const Bytes bytes,
          At(call.arguments.at(arguments.size()), argument.buffer.bytes()));
      if (argument.role == Role::kTemporary) bytes.Mark(false);
      arguments.push_back(bytes);
    }
    std::vector<int64_t> sizes;
    sizes.reserve(call.sizes.size());
    for (Expr size : call.sizes) sizes.push_back(ValueOf(size));
    // With run-time sizes, arguments may be shorter than their bounds.
    absl::Status status =
        sizes.empty() ? CheckNoOverlap(kernel, arguments) : absl::OkStatus();
    if (status.ok()) {
      status =
          RunKernel(kernel, code_[call.kernel], arguments, sizes, bad_index_);
    }
    if (status.ok()) return status;
    return {status.code(), absl::StrCat(call.task, ": ", status.message())};
  }

  absl::Status Do(const ExternCall& call) {
    const auto function = run_.externs.find(call.symbol);
    if (function == run_.externs.end()) {
      return absl::UnimplementedError(
          absl::StrCat("the evaluator cannot call the extern ", call.symbol));
    }
    std::vector<void*> pointers;
    for (const Address& address : call.arguments) {
      ABSL_ASSIGN_OR_RETURN(const Bytes bytes, At(address));
      // What it writes cannot be seen, so all that it could write is trusted.
      bytes.Mark(true);
      pointers.push_back(bytes.values.data());
    }
    return function->second(pointers);
  }

  absl::Status Do(const Copy& copy) {
    const int64_t count = ValueOf(copy.bytes);
    ABSL_ASSIGN_OR_RETURN(const Bytes from, At(copy.from, count));
    ABSL_ASSIGN_OR_RETURN(const Bytes to, At(copy.to, count));
    if (std::ssize(from.values) != count || std::ssize(to.values) != count ||
        copy.to.space == Address::Space::kConstant) {
      return absl::InternalError(absl::StrCat(
          "a copy of ", count, " bytes is outside the memory that it may use"));
    }
    std::ranges::copy(from.values, to.values.begin());
    to.Mark(true);
    if (from.defined != nullptr) std::copy_n(from.defined, count, to.defined);
    return absl::OkStatus();
  }

  absl::Status Do(const Repeat& repeat) {
    const int64_t turns = ValueOf(repeat.var.arg(0));
    for (int64_t turn = 0; turn < turns; ++turn) {
      values_.emplace_back(repeat.var, Index(turn));
      ABSL_RETURN_IF_ERROR(Do(repeat.body));
      values_.pop_back();
    }
    return absl::OkStatus();
  }

  const Program& program_;
  const ProgramRun& run_;
  Tracker tracker_;
  Bytes workspace_;
  std::vector<Bytes> buffers_;
  std::vector<Bytecode> code_;
  Substitution values_;  // of the sizes, and of the enclosing repeats
  bool bad_index_ = false;
};

}  // namespace

absl::Status EvaluateKernel(const Kernel& kernel, const KernelRun& run,
                            const InstructionSet& instructions) {
  ABSL_ASSIGN_OR_RETURN(const Bytecode code,
                        evaluator::Assemble(kernel, instructions));
  Tracker tracker;
  std::vector<Bytes> arguments;
  for (const auto& [buffer, role, values] : kernel.arguments) {
    const auto given = run.arguments.find(buffer.name);
    if (role == Role::kConstant) {
      arguments.push_back({values.bytes()});
    } else if (role == Role::kTemporary) {
      arguments.push_back(
          tracker.Track(Array(buffer.type, {buffer.elements}), false));
    } else if (given == run.arguments.end() ||
               given->second.type() != buffer.type) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the kernel needs ", buffer.name, ", of type ", Name(buffer.type)));
    } else if (role == Role::kInput) {
      arguments.push_back({given->second.bytes()});
    } else {
      arguments.push_back(
          tracker.Track(given->second, run.in_place.contains(buffer.name)));
    }
  }
  bool bad_index = false;
  ABSL_RETURN_IF_ERROR(
      RunKernel(kernel, code, arguments, run.sizes, bad_index));
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (kernel.arguments[i].role != Role::kOutput) continue;
    const Buffer& buffer = kernel.arguments[i].buffer;
    ABSL_RETURN_IF_ERROR(CheckDefined(arguments[i], buffer.type, buffer.name));
  }
  return IndexStatus(bad_index);
}

absl::Status EvaluateProgram(const Program& program, const ProgramRun& run,
                             const InstructionSet& instructions) {
  ABSL_RETURN_IF_ERROR(CheckSizes(program.sizes, run.sizes));
  if (std::ssize(run.buffers) != program.buffers) {
    return absl::InvalidArgumentError(absl::StrCat(
        "expected ", program.buffers, " buffers, not ", run.buffers.size()));
  }
  return ProgramEvaluator(program, run).Run(instructions);
}

}  // namespace kiln
