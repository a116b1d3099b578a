#include "targets/cuda/host_table.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "ir/index.h"
#include "ir/lower/tensor_box.h"
#include "ir/visit.h"
#include "llvm/Support/xxhash.h"
#include "runtime/kiln_cuda_script.h"
#include "targets/cuda/sm90_instructions.h"
#include "targets/cuda/sm90_launch.h"

namespace kiln::cuda {
namespace {

namespace script = cuda_script;

std::string_view TextOf(const Array& array) {
  return {array.data<char>(), array.bytes().size()};
}

Array ArrayOf(std::string_view text) {
  Array array(DType::kU8, {std::ssize(text)});
  std::ranges::copy(text, array.data<char>());
  return array;
}

Array ArrayOf(const std::vector<int64_t>& words) {
  return Array::FromIntegers(DType::kI64, {std::ssize(words)}, words);
}

script::Value OperatorOf(Expr e) {
  switch (e.op()) {
    case Op::kMul:
      return script::Value::kMul;
    case Op::kFloorDiv:
      return script::Value::kFloorDiv;
    case Op::kMod:
      return script::Value::kMod;
    case Op::kMin:
      return script::Value::kMin;
    case Op::kMax:
      return script::Value::kMax;
    default:
      LOG(FATAL) << "the host cannot compute " << ToString(e);
  }
}

class TableWriter {
 public:
  absl::StatusOr<HostTable> Write(std::span<const Variant> variants,
                                  std::string_view fatbin) {
    Put(0, variants.size());
    size_t position = Reserve(variants.size());
    for (const Variant& variant : variants) {
      PointHere(position++);
      WriteVariant(variant);
    }
    if (!status_.ok()) return status_;
    table_[script::kScript] = ArrayOf(words_);
    table_[script::kNames] = ArrayOf(names_);
    table_[script::kFatbin] = ArrayOf(fatbin);
    table_ = ForFunction(std::move(table_), 0);
    std::get<Array>(table_[script::kScript]).SetInteger(0, Fingerprint());
    return std::move(table_);
  }

 private:
  template <typename... Words>
  void Put(Words... words) {
    (words_.push_back(static_cast<int64_t>(words)), ...);
  }
  size_t Reserve(size_t count) {
    words_.resize(words_.size() + count);
    return words_.size() - count;
  }
  void PointHere(size_t position) { words_[position] = std::ssize(words_); }
  size_t Name(const std::string& name) {
    names_.append(name).push_back('\0');
    return names_.size() - name.size() - 1;
  }

  // Covers all that loading puts on the device.
  int64_t Fingerprint() const {
    std::string hashes;
    for (const auto& entry : table_) {
      if (const auto* array = std::get_if<Array>(&entry)) {
        absl::StrAppend(&hashes, llvm::xxh3_64bits(TextOf(*array)), " ");
      }
    }
    return static_cast<int64_t>(llvm::xxh3_64bits(hashes));
  }

  void Require(bool condition, std::string_view problem) {
    if (!condition) status_.Update(absl::InvalidArgumentError(problem));
  }

  void WriteVariant(const Variant& variant) {
    entries_ = EntriesOf(variant);
    Put(Name(MarkerName(variant.machine)), variant.machine.launches_overlap());
    size_t position = Reserve(2 + variant.programs.size());
    PointHere(position++);
    Put(entries_.size());
    for (const Entry& entry : entries_) {
      const auto [x, y, z] = entry.launch.threads;
      Put(Name(entry.name), x, y, z, entry.launch.shared.bytes);
    }
    PointHere(position++);
    WriteConstants(variant);
    for (program_index_ = 0; program_index_ < std::ssize(variant.programs);
         ++program_index_) {
      PointHere(position++);
      program_ = &variant.programs[program_index_];
      Put(program_->buffers, program_->workspace_bytes(),
          program_->sizes.size());
      for (Expr size : program_->sizes) Put(size.bounds().min, Bound(size));
      WriteActions(program_->actions);
    }
  }

  // Equal constants share a table entry, and their place on the device.
  void WriteConstants(const Variant& variant) {
    offsets_.clear();
    const size_t header = Reserve(2);
    int64_t bytes = 0;
    for (const Program& program : variant.programs) {
      for (const Array& constant : program.constants) {
        const std::string_view text = TextOf(constant);
        if (!offsets_.emplace(text, bytes).second || text.empty()) continue;
        const auto [entry, is_new] = constants_.emplace(text, table_.size());
        if (is_new) table_.emplace_back(constant);
        Put(entry->second, bytes, text.size());
        bytes += RoundUp(std::ssize(text), script::kWorkspaceAlignment);
        ++words_[header + 1];
      }
    }
    words_[header] = bytes;
  }

  void WriteValue(Expr e) {
    using script::Value;
    if (e.Is(Op::kConstant)) return Put(Value::kNumber, e.integer());
    if (e.Is(Op::kSize) || e.Is(Op::kVar)) {
      const std::vector<Expr>& names =
          e.Is(Op::kVar) ? turns_ : program_->sizes;
      const auto found = std::ranges::find(names, e);
      CHECK(found != names.end()) << ToString(e) << " is not bound";
      return Put(e.Is(Op::kVar) ? Value::kTurn : Value::kSize,
                 found - names.begin());
    }
    if (e.Is(Op::kCast) && e.arg(0).name() == kResidentBlocks) {
      return Put(Value::kMul, Value::kNumber, e.arg(0).integers()[0],
                 Value::kProcessors);
    }
    if (e.Is(Op::kSum)) {
      for (size_t i = 0; i < e.args().size(); ++i) {
        Put(Value::kAdd, Value::kMul, Value::kNumber, e.integers()[i]);
        WriteValue(e.arg(i));
      }
      return Put(Value::kNumber, e.integer());
    }
    Put(OperatorOf(e));
    for (Expr arg : e.args()) WriteValue(arg);
  }

  void WriteAddress(const Address& address) {
    Expr offset = address.offset;
    switch (address.space) {
      case Address::Space::kArgument:
        Put(script::Space::kBuffer, address.index);
        break;
      case Address::Space::kConstant:
        Put(script::Space::kConstants, 0);
        offset =
            offset + offsets_.at(TextOf(program_->constants[address.index]));
        break;
      case Address::Space::kWorkspace:
        Put(script::Space::kWorkspace, 0);
        break;
    }
    WriteValue(offset);
  }

  void WriteAddresses(const std::vector<Address>& addresses) {
    Put(addresses.size());
    for (const Address& address : addresses) WriteAddress(address);
  }

  void WriteActions(const std::vector<Action>& actions) {
    for (const Action& action : actions) {
      std::visit([this](const auto& op) { WriteAction(op); }, action.op);
    }
    Put(script::Action::kEnd);
  }

  void WriteTensorMap(Expr map, const KernelCall& call,
                      const Substitution& sizes) {
    const TensorBox box = TensorBox::Of(Substitute(map, sizes));
    const std::vector<KernelArgument>& arguments =
        program_->kernels[call.kernel].arguments;
    const auto argument =
        std::ranges::find_if(arguments, [&](const KernelArgument& a) {
          return a.buffer.name == box.origin.name();
        });
    const int size = ByteSize(box.origin.type());
    Address address = call.arguments[argument - arguments.begin()];
    address.offset = address.offset + box.origin.arg(0) * size;
    Require(Mod(address.offset, kVectorBytes) == Index(0),
            absl::StrCat(call.task, ": TMA cannot move `", box.origin.name(),
                         "`, which does not start at a multiple of 16 bytes"));
    WriteAddress(address);
    Put(size, map.integers().back(), box.axes.size());
    for (const BoxAxis& axis : box.axes) {
      WriteValue(axis.extent);
      WriteValue(axis.stride * size);
      Put(axis.length * axis.step, axis.step);
    }
  }

  void WriteAction(const KernelCall& call) {
    const Substitution sizes =
        Zip(program_->kernels[call.kernel].sizes, call.sizes);
    for (const Entry& entry : entries_) {
      if (entry.program != program_index_ || entry.kernel != call.kernel) {
        continue;
      }
      const std::vector<Expr> maps = TensorMapsOf(entry.body);
      // A tensor map takes the room of 16 others, and 8 more may align them.
      Require(maps.size() <= script::kMaxTensorMaps &&
                  call.arguments.size() + call.sizes.size() + 16 * maps.size() +
                          (maps.empty() ? 0 : 8) <
                      script::kMaxParameters,
              absl::StrCat(call.task, " has too many arguments for CUDA"));
      Put(script::Action::kLaunch, &entry - entries_.data());
      for (Expr blocks : entry.launch.blocks) {
        WriteValue(Substitute(blocks, sizes));
      }
      WriteAddresses(call.arguments);
      Put(call.sizes.size());
      for (Expr size : call.sizes) WriteValue(size);
      Put(maps.size());
      for (Expr map : maps) WriteTensorMap(map, call, sizes);
    }
  }

  void WriteAction(const ExternCall& call) {
    Require(call.arguments.size() <= script::kMaxParameters,
            absl::StrCat(call.symbol, " has too many arguments for CUDA"));
    const auto [entry, is_new] = externs_.emplace(call.symbol, table_.size());
    if (is_new) table_.emplace_back(call.symbol);
    Put(script::Action::kExtern, entry->second);
    WriteAddresses(call.arguments);
  }

  void WriteAction(const Copy& copy) {
    Put(script::Action::kCopy);
    WriteAddress(copy.from);
    WriteAddress(copy.to);
    WriteValue(copy.bytes);
  }

  void WriteAction(const Repeat& repeat) {
    Require(turns_.size() < script::kMaxRepeatDepth,
            "loops are nested too deeply for CUDA");
    Put(script::Action::kRepeat);
    WriteValue(repeat.var.arg(0));
    const size_t after = Reserve(1);
    turns_.push_back(repeat.var);
    WriteActions(repeat.body);
    turns_.pop_back();
    PointHere(after);
  }

  HostTable table_ = HostTable(script::kFixedEntries);
  std::vector<int64_t> words_;
  std::string names_;
  absl::Status status_;
  absl::flat_hash_map<std::string_view, size_t> constants_;  // table entries
  std::map<std::string, size_t> externs_;                    // likewise

  // Of the variant and the function being written.
  std::vector<Entry> entries_;
  absl::flat_hash_map<std::string_view, int64_t> offsets_;
  int program_index_ = 0;
  const Program* program_ = nullptr;
  std::vector<Expr> turns_;
};

}  // namespace

absl::StatusOr<HostTable> MakeHostTable(std::span<const Variant> variants,
                                        std::string_view fatbin) {
  return TableWriter().Write(variants, fatbin);
}

HostTable ForFunction(HostTable table, size_t function) {
  table[script::kFunctionIndex] =
      ArrayOf(std::vector{static_cast<int64_t>(function)});
  return table;
}

}  // namespace kiln::cuda
