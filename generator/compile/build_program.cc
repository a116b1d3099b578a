#include "generator/compile/build_program.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "generator/compile/memory_plan.h"
#include "generator/compile/workspace.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/index.h"
#include "ir/loops.h"
#include "ir/lower/lower.h"
#include "ir/program.h"
#include "ir/stage.h"
#include "ir/task.h"

namespace kiln {
namespace {

using Role = KernelArgument::Role;
using Space = Address::Space;
using ConstantKey = std::tuple<DType, uint64_t, std::string_view>;

Expr Bytes(const Tensor& tensor) {
  return Product(tensor.shape) * ByteSize(tensor.type);
}

// Memory that must hold a value when a function or a turn of a loop ends.
struct Destination {
  Tensor value;
  Address address;
  // For an inout or a carry: the tensor that is there at the start.
  std::string old = {};
};

// The nodes of a function or of a loop's body, while they become actions.
struct Scope {
  std::vector<Destination> destinations;
  // The positions in `destinations` that each tensor is wanted at.
  absl::flat_hash_map<std::string, std::vector<int>> wanted = {};
  // The position of the last node that reads each tensor.
  absl::flat_hash_map<std::string, int> last_reader = {};
  int position = 0;
  std::vector<Action> actions = {};

  int LastReader(const std::string& tensor) const {
    const auto it = last_reader.find(tensor);
    return it == last_reader.end() ? -1 : it->second;
  }

  // The old value that `tensor` replaces, if the current node is the last to
  // read it; else empty.
  std::string Overwrites(const std::string& tensor) const {
    if (const auto it = wanted.find(tensor); it != wanted.end()) {
      for (int i : it->second) {
        const std::string& old = destinations[i].old;
        if (!old.empty() && LastReader(old) == position) return old;
      }
    }
    return "";
  }

  void AddCopy(const Address& from, const Address& to, Expr bytes) {
    const bool same = from.space == to.space && from.index == to.index &&
                      from.offset == to.offset;
    if (!same && Bound(bytes) > 0) actions.push_back({Copy{from, to, bytes}});
  }
};

// The tensors of one function. Each goes by the name of its owner: the tensor
// whose memory it shares.
struct Names {
  absl::flat_hash_map<std::string, std::string> owners;
  absl::flat_hash_map<std::string, Array> constants;
  absl::flat_hash_map<std::string, Address> addresses;
};

class Builder {
 public:
  Builder(TaskLowering lower, const ProgramOptions& options)
      : lower_(lower), options_(options) {}

  absl::StatusOr<Program> Build(const Function& function) && {
    Declare(function.nodes);
    for (const Argument& input : function.inputs) {
      names_.addresses[input.tensor.name] = {Space::kArgument,
                                             program_.buffers++};
    }
    // Updates come first, so a value that is also an output is made in place.
    std::vector<Destination> destinations;
    for (const Update& update : function.updates) {
      const Tensor& old = function.inputs[update.input].tensor;
      destinations.push_back({{update.tensor, old.type, old.shape},
                              AddressOf(old.name),
                              old.name});
    }
    for (const Argument& output : function.outputs) {
      destinations.push_back(
          {output.tensor, {Space::kArgument, program_.buffers++}});
    }
    program_.sizes = function.sizes;
    ABSL_ASSIGN_OR_RETURN(program_.actions,
                          BuildScope(function.nodes, std::move(destinations)));
    program_.shared_bytes = PlaceBlocks(program_.actions, block_bytes_);
    return std::move(program_);
  }

 private:
  // Notes the nodes that need no action: constants and reshapes.
  void Declare(const std::vector<Node>& nodes) {
    for (const Node& node : nodes) {
      if (const auto* constant = std::get_if<ConstantNode>(&node.op)) {
        names_.constants[constant->result] = constant->values;
      } else if (const auto* view = std::get_if<ViewNode>(&node.op)) {
        std::string owner = Owner(view->source.name);
        names_.owners[view->result] = std::move(owner);
      } else if (const auto* loop = std::get_if<LoopNode>(&node.op)) {
        Declare(loop->body);
      }
    }
  }

  static bool Acts(const Node& node) {
    return !std::holds_alternative<ConstantNode>(node.op) &&
           !std::holds_alternative<ViewNode>(node.op);
  }

  std::string Owner(const std::string& tensor) const {
    const auto it = names_.owners.find(tensor);
    return it == names_.owners.end() ? tensor : it->second;
  }

  Address NewBlock(int64_t bytes) {
    block_bytes_.push_back(bytes);
    return {Space::kWorkspace, static_cast<int>(block_bytes_.size()) - 1};
  }

  Address AddConstant(const Array& values) {
    // Weights that are equal today may not be once they are replaced.
    const auto [it, added] = constant_indices_.try_emplace(
        ConstantKey(values.type(), values.replaceable() ? values.Identity() : 0,
                    {values.data<char>(), values.bytes().size()}),
        program_.constants.size());
    if (added) program_.constants.push_back(values);
    return {Space::kConstant, it->second};
  }

  int AddKernel(Kernel kernel) {
    const auto [it, added] =
        kernel_indices_.try_emplace(ToString(kernel), program_.kernels.size());
    if (!added) return it->second;
    program_.slot_bytes =
        std::max(program_.slot_bytes,
                 RoundUp(PlanScratch(kernel.body).bytes, kWorkspaceAlignment));
    Visit(kernel.body, [&](const StmtNode& stmt) {
      if (stmt.kind == StmtKind::kFor && stmt.loop == LoopKind::kParallel) {
        program_.slots = options_.max_threads;
      }
    });
    for (KernelArgument& argument : kernel.arguments) argument.values = {};
    program_.kernels.push_back(std::move(kernel));
    return it->second;
  }

  // A constant is stored only once it is asked for: most are replaced by their
  // packed forms.
  Address AddressOf(const std::string& tensor) {
    const std::string owner = Owner(tensor);
    if (const auto it = names_.constants.find(owner);
        it != names_.constants.end()) {
      return AddConstant(it->second);
    }
    const auto it = names_.addresses.find(owner);
    CHECK(it != names_.addresses.end())
        << tensor << " is read but never written";
    return it->second;
  }

  bool IsAligned(const Address& address) const {
    return options_.alignment == 1 ||
           Mod(address.offset, options_.alignment).AsInt() == 0;
  }

  // Chooses the memory for a result of the current node. `in_place` says that
  // the node can write it over the old value that it replaces.
  Address Place(const Scope& scope, const Tensor& result, bool in_place) {
    if (in_place) {
      const Address address = AddressOf(scope.Overwrites(result.name));
      return names_.addresses[result.name] = address;
    }
    if (auto it = scope.wanted.find(result.name); it != scope.wanted.end()) {
      for (int i : it->second) {
        const Destination& to = scope.destinations[i];
        if (scope.LastReader(to.old) < scope.position &&
            IsAligned(to.address)) {
          return names_.addresses[result.name] = to.address;
        }
      }
    }
    return names_.addresses[result.name] = NewBlock(result.MaxBytes());
  }

  absl::StatusOr<std::vector<Action>> BuildScope(
      const std::vector<Node>& nodes, std::vector<Destination> destinations) {
    Scope scope{.destinations = std::move(destinations)};
    std::erase_if(scope.destinations, [&](const Destination& to) {
      return Owner(to.value.name) == to.old;
    });
    absl::flat_hash_set<std::string> replaced;
    for (int i = 0; std::cmp_less(i, scope.destinations.size()); ++i) {
      const Destination& to = scope.destinations[i];
      scope.wanted[Owner(to.value.name)].push_back(i);
      replaced.insert(to.old);
    }
    for (int i = 0; std::cmp_less(i, nodes.size()); ++i) {
      if (!Acts(nodes[i])) continue;
      for (const std::string& operand : nodes[i].operands()) {
        scope.last_reader[Owner(operand)] = i;
      }
    }

    // An old value that is wanted elsewhere leaves before it is overwritten.
    absl::flat_hash_map<const Destination*, Address> saved;
    for (const Destination& to : scope.destinations) {
      if (!replaced.contains(Owner(to.value.name))) continue;
      saved[&to] = to.old.empty() ? to.address : NewBlock(to.value.MaxBytes());
      scope.AddCopy(AddressOf(to.value.name), saved[&to], Bytes(to.value));
    }
    for (const Node& node : nodes) {
      if (Acts(node)) ABSL_RETURN_IF_ERROR(Add(scope, node));
      ++scope.position;
    }
    for (const Destination& to : scope.destinations) {
      scope.AddCopy(saved.contains(&to) ? saved[&to] : AddressOf(to.value.name),
                    to.address, Bytes(to.value));
    }
    return std::move(scope.actions);
  }

  absl::Status Add(Scope& scope, const Node& node) {
    if (const auto* task = std::get_if<Task>(&node.op)) {
      return AddTask(scope, *task);
    }
    if (const auto* loop = std::get_if<LoopNode>(&node.op)) {
      return AddLoop(scope, *loop);
    }
    return AddExtern(scope, std::get<ExternNode>(node.op));
  }

  absl::Status AddExtern(Scope& scope, const ExternNode& call) {
    for (const Tensor& result : call.results) {
      Place(scope, result, /*in_place=*/false);
    }
    const auto body = options_.extern_bodies.find(call.results.front().name);
    if (body != options_.extern_bodies.end()) {
      return AddBody(scope, call, *body->second);
    }
    ExternCall action{options_.gpu ? call.cuda_symbol : call.symbol, {}};
    for (const std::vector<Tensor>* tensors : {&call.inputs, &call.results}) {
      for (const Tensor& tensor : *tensors) {
        action.arguments.push_back(AddressOf(tensor.name));
      }
    }
    scope.actions.push_back({std::move(action)});
    return absl::OkStatus();
  }

  absl::Status AddBody(Scope& scope, const ExternNode& call,
                       const Function& body) {
    Names names;
    for (const Argument& input : body.inputs) {
      names.addresses[input.tensor.name] = AddressOf(input.name);
    }
    std::vector<Destination> destinations;
    for (size_t i = 0; i < call.results.size(); ++i) {
      destinations.push_back(
          {body.outputs[i].tensor, AddressOf(call.results[i].name)});
    }
    std::swap(names, names_);
    Declare(body.nodes);
    ABSL_ASSIGN_OR_RETURN(std::vector<Action> actions,
                          BuildScope(body.nodes, std::move(destinations)));
    std::swap(names, names_);
    std::ranges::move(actions, std::back_inserter(scope.actions));
    return absl::OkStatus();
  }

  LowerOptions AskInPlace(const Scope& scope, const Task& task) const {
    LowerOptions options;
    for (const Tensor& output : task.outputs) {
      const std::string old =
          scope.Overwrites(task.outer_tensors.at(output.name));
      std::vector<Tensor> readers;
      for (const TaskInput& input : task.inputs) {
        if (Owner(task.outer_tensors.at(input.tensor.name)) == old) {
          readers.push_back(input.tensor);
        }
      }
      if (readers.size() == 1 && readers[0].shape == output.shape) {
        options.in_place[output.name] = readers[0].name;
      }
    }
    return options;
  }

  absl::Status AddTask(Scope& scope, const Task& task) {
    const LowerOptions options = AskInPlace(scope, task);
    ABSL_ASSIGN_OR_RETURN(Kernel kernel, lower_(task, options));

    absl::flat_hash_set<std::string> arguments;
    for (const KernelArgument& argument : kernel.arguments) {
      arguments.insert(argument.buffer.name);
    }
    for (const Node node{task}; const Tensor& result : node.results()) {
      const bool in_place =
          std::ranges::any_of(options.in_place, [&](const auto& pair) {
            return task.outer_tensors.at(pair.first) == result.name &&
                   !arguments.contains(pair.second);
          });
      Place(scope, result, in_place);
    }
    for (const TaskInput& input : task.inputs) {
      if (input.constant) {
        names_.constants.try_emplace(
            Owner(task.outer_tensors.at(input.tensor.name)), input.constant);
      }
    }

    KernelCall call{.task = task.name, .sizes = task.outer_sizes};
    for (const auto& [buffer, role, values] : kernel.arguments) {
      call.arguments.push_back(
          role == Role::kConstant ? AddConstant(values)
          : role == Role::kTemporary
              ? NewBlock(buffer.bytes())
              : AddressOf(task.outer_tensors.at(buffer.name)));
    }
    call.kernel = AddKernel(std::move(kernel));
    scope.actions.push_back({std::move(call)});
    return absl::OkStatus();
  }

  // How many parts of `loop` read `owner`.
  int64_t CountReads(const LoopNode& loop, const std::string& owner) const {
    std::vector<std::string> reads;
    for (const LoopNode::Carry& carry : loop.carries) {
      reads.insert(reads.end(), {carry.initial, carry.next});
    }
    for (const LoopNode::Stack& stack : loop.stacks) {
      reads.push_back(stack.element);
    }
    for (const Node& node : loop.body) {
      std::ranges::move(node.operands(), std::back_inserter(reads));
    }
    return std::ranges::count_if(
        reads, [&](const std::string& name) { return Owner(name) == owner; });
  }

  absl::Status AddLoop(Scope& scope, const LoopNode& loop) {
    std::vector<Destination> destinations;
    for (const auto& [current, initial, next, result] : loop.carries) {
      const std::string old = scope.Overwrites(result);
      const Address address =
          Place(scope, {result, current.type, current.shape},
                old == Owner(initial) && CountReads(loop, old) == 1);
      names_.addresses[current.name] = address;
      scope.AddCopy(AddressOf(initial), address, Bytes(current));
      destinations.push_back(
          {{next, current.type, current.shape}, address, current.name});
    }
    for (const auto& [name, result] : loop.stacks) {
      const Tensor element{
          name, result.type, {result.shape.begin() + 1, result.shape.end()}};
      Address address = Place(scope, result, /*in_place=*/false);
      address.offset = address.offset + loop.var * Bytes(element);
      destinations.push_back({element, address});
    }
    ABSL_ASSIGN_OR_RETURN(std::vector<Action> body,
                          BuildScope(loop.body, std::move(destinations)));
    scope.actions.push_back({Repeat{loop.var, std::move(body)}});
    return absl::OkStatus();
  }

  TaskLowering lower_;
  const ProgramOptions& options_;
  Program program_;
  Names names_;
  std::vector<int64_t> block_bytes_;
  absl::flat_hash_map<std::string, int> kernel_indices_;
  // The keys point into program_.constants.
  absl::flat_hash_map<ConstantKey, int> constant_indices_;
};

}  // namespace

absl::StatusOr<Program> BuildProgram(const Function& fused, TaskLowering lower,
                                     const ProgramOptions& options) {
  return Builder(lower, options).Build(fused);
}

}  // namespace kiln
