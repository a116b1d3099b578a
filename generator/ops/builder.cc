#include "generator/ops/builder.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "generator/ops/rename.h"
#include "generator/passes/dead_code.h"
#include "ir/array.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/graph.h"
#include "ir/reference/evaluate.h"
#include "ir/stage.h"
#include "ir/visit.h"

namespace kiln {
namespace {

// `stem` alone, or numbered if it is one of several.
std::string Numbered(std::string_view stem, size_t index, size_t count) {
  return count == 1 ? std::string(stem) : absl::StrCat(stem, index);
}

std::string Identifier(std::string_view text) {
  std::string name;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || c == '_') {
      name += c;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  return name.empty() || absl::ascii_isdigit(name[0]) ? "t" + name : name;
}

// The run-time sizes and the variables, its own or a loop's, that a stage or a
// view mentions.
std::vector<Expr> Unknowns(const Node& node) {
  std::vector<Expr> roots;
  if (const auto* stage = std::get_if<Stage>(&node.op)) {
    roots = stage->expressions();
    absl::c_copy(stage->vars(), std::back_inserter(roots));
  } else if (const auto* view = std::get_if<ViewNode>(&node.op)) {
    roots = view->indices;
    absl::c_copy(view->axes, std::back_inserter(roots));
  }
  std::vector<Expr> found;
  for (const Expr root : roots) {
    Visit(root, [&](Expr e) {
      if (e.Is(Op::kVar) || e.Is(Op::kSize)) found.push_back(e);
    });
  }
  return found;
}

// A few bytes of a model can describe a constant that no memory holds.
bool IsTooLargeToEvaluate(const Node& node) {
  constexpr double kMaxPoints = 1 << 28;
  if (std::holds_alternative<ConstantNode>(node.op)) return false;
  auto points = static_cast<double>(node.results()[0].MaxElements());
  const auto* stage = std::get_if<Stage>(&node.op);
  if (stage != nullptr && stage->kind == StageKind::kReduce) {
    for (const DomainAxis& axis : stage->domain) {
      points *= static_cast<double>(axis.extent.bounds().max);
    }
  }
  return points > kMaxPoints;
}

}  // namespace

Indices Axes(const Shape& shape) {
  const size_t batch = shape.size() - std::min<size_t>(shape.size(), 2);
  Indices axes;
  for (size_t d = 0; d < shape.size(); ++d) {
    const char* last = d == batch ? "i" : "j";
    axes.push_back(Var(d < batch ? Numbered("b", d, batch) : last, shape[d]));
  }
  return axes;
}

std::vector<DomainAxis> Domain(const Shape& extents) {
  std::vector<DomainAxis> domain;
  for (const Expr extent : extents) {
    domain.push_back(
        {Var(Numbered("k", domain.size(), extents.size()), extent), extent});
  }
  return domain;
}

Indices VarsOf(const std::vector<DomainAxis>& domain) {
  Indices vars;
  for (const DomainAxis& axis : domain) vars.push_back(axis.var);
  return vars;
}

Expr Widen(Expr e) {
  if (!IsHalf(e.type())) return e;
  const bool rounds_arithmetic = e.Is(Op::kCast) &&
                                 e.arg(0).type() == DType::kF32 &&
                                 !e.arg(0).Is(Op::kRead);
  return rounds_arithmetic ? e.arg(0) : Cast(DType::kF32, e);
}

Builder::Builder(std::string name, std::string where)
    : scopes_(1), where_(where) {
  function_.name = std::move(name);
  function_.where = std::move(where);
}

Expr Builder::AddSize(std::string_view name, const SizeRange& range) {
  return function_.sizes.emplace_back(Size(Unique(name), range));
}

Tensor Builder::AddInput(std::string_view name, DType type, Shape shape) {
  Tensor tensor = {Unique(name), type, std::move(shape)};
  tensors_[tensor.name].spelling = name;
  function_.inputs.push_back({std::string(name), tensor});
  return tensor;
}

void Builder::AddOutput(std::string_view name, const Tensor& tensor) {
  function_.outputs.push_back({std::string(name), tensor});
}

void Builder::AddUpdate(const Tensor& input, const Tensor& tensor) {
  const auto it = absl::c_find_if(function_.inputs, [&](const Argument& a) {
    return a.tensor.name == input.name;
  });
  CHECK(it != function_.inputs.end()) << input.name << " is not an input";
  function_.updates.push_back(
      {static_cast<int>(it - function_.inputs.begin()), tensor.name});
}

Function Builder::Finish() && {
  CHECK_EQ(scopes_.size(), 1U) << "a body was not ended";
  function_.nodes = EndScope();
  function_ = EliminateDeadCode(std::move(function_));

  Renaming renaming;
  for (const auto& [name, entry] : tensors_) {
    if (!entry.final_name.empty()) renaming[name] = entry.final_name;
  }
  RenameTensors(renaming, function_);
  return std::move(function_);
}

void Builder::BeginAssignment(std::string_view result, std::string where) {
  result_ = result;
  where_ = std::move(where);
  ++assignment_;
}

void Builder::SetName(const Tensor& tensor, std::string_view name) {
  Entry& entry = tensors_.at(tensor.name);
  if (!entry.spelling.empty()) return;
  entry.spelling = name;
  if (entry.assignment == assignment_) entry.final_name = Unique(name);
}

std::string Builder::NewName(std::string_view op) {
  return Unique(result_.empty() ? op : absl::StrCat(result_, "_", op));
}

std::string Builder::Unique(std::string_view name) {
  const std::string stem = Identifier(name);
  std::string candidate = stem;
  while (!names_.emplace(candidate, 1).second) {
    candidate = absl::StrCat(stem, "_", ++names_[stem]);
  }
  return candidate;
}

const Builder::Entry& Builder::EntryOf(std::string_view tensor) const {
  const auto it = tensors_.find(tensor);
  CHECK(it != tensors_.end()) << tensor << " is not defined";
  return it->second;
}

std::string Builder::Describe(const Tensor& tensor) const {
  const std::string& spelling = EntryOf(tensor.name).spelling;
  return absl::StrCat("`", spelling.empty() ? tensor.name : spelling, "` is ",
                      TypeString(tensor));
}

bool Builder::SetRule(const Tensor& tensor, std::string rule) {
  Node* node = EntryOf(tensor.name).node;
  auto* stage = node == nullptr ? nullptr : std::get_if<Stage>(&node->op);
  if (stage != nullptr) stage->rule = std::move(rule);
  return stage != nullptr;
}

Tensor Builder::Constant(Array values) {
  return AddNode({ConstantNode{NewName("constant"), std::move(values)}})[0];
}

Tensor Builder::Literal(Expr value, const Shape& shape) {
  Tensor tensor = Map("literal", shape, [&](const Indices&) { return value; });
  tensors_[tensor.name].literal = value;
  return tensor;
}

Tensor Builder::Map(std::string_view op, const Shape& shape,
                    absl::FunctionRef<Expr(const Indices& i)> value) {
  const Indices axes = Axes(shape);
  return AddStage(op, {.axes = axes, .values = {value(axes)}})[0];
}

Tensor Builder::Reduce(
    std::string_view op, const Shape& shape, const Shape& extents, Op combine,
    absl::FunctionRef<Expr(const Indices& i, const Indices& k)> value) {
  Shape kept = extents;
  std::erase(kept, Index(1));
  Stage stage = {.axes = Axes(shape), .domain = Domain(kept)};
  Indices k;
  size_t next = 0;
  for (const Expr extent : extents) {
    k.push_back(extent == Index(1) ? Index(0) : stage.domain[next++].var);
  }
  stage.values = {Widen(value(stage.axes, k))};
  if (!kept.empty()) {
    stage.kind = StageKind::kReduce;
    stage.combiner = Combiner::Of(combine, stage.values[0].type());
  }
  return AddStage(op, std::move(stage))[0];
}

Tensor Builder::View(std::string_view op, const Tensor& source,
                     const Shape& shape,
                     absl::FunctionRef<Indices(const Indices& i)> indices) {
  const Indices axes = Axes(shape);
  const Indices at = indices(axes);
  if (shape == source.shape && source.At(at) == source.At(axes)) return source;
  if (const std::optional<Expr> literal = LiteralOf(source)) {
    return Literal(*literal, shape);
  }
  return AddNode({ViewNode{NewName(op), axes, source, at}})[0];
}

std::vector<Tensor> Builder::AddStage(std::string_view op, Stage stage) {
  stage = stage.Map([this](Expr value) {
    return Rewrite(value, [this](Expr e) {
      // An index from data is still checked, so such a read stays.
      if (!e.Is(Op::kRead) || absl::c_any_of(e.args(), [](Expr index) {
            return index.node().reads_memory;
          })) {
        return e;
      }
      const Expr literal = EntryOf(e.name()).literal;
      return literal ? literal : e;
    });
  });
  stage.results.resize(stage.values.size());
  for (std::string& result : stage.results) result = NewName(op);
  return AddNode({std::move(stage)});
}

std::vector<Tensor> Builder::AddNode(Node node) {
  const size_t scope = ScopeFor(node);
  return Place(std::move(node), scope);
}

size_t Builder::ScopeFor(const Node& node) const {
  size_t scope = scopes_.size() - 1;
  const bool movable = std::holds_alternative<Stage>(node.op) ||
                       std::holds_alternative<ViewNode>(node.op) ||
                       std::holds_alternative<ConstantNode>(node.op);
  if (scope == 0 || !movable) return scope;
  size_t least = 0;
  for (const std::string& operand : node.operands()) {
    least = std::max(least, EntryOf(operand).scope);
  }
  const std::vector<Expr> unknowns = Unknowns(node);
  for (; scope > least; --scope) {
    const std::optional<LoopNode>& loop = scopes_[scope].loop;
    if (!loop || absl::c_linear_search(unknowns, loop->var)) break;
  }
  return scope;
}

std::vector<Tensor> Builder::Place(Node node, size_t scope) {
  if (node.where.empty()) node.where = where_;
  const std::optional<LoopNode>& loop = scopes_[scope].loop;
  const auto* constant = std::get_if<ConstantNode>(&node.op);
  const bool is_constant =
      !loop && (constant == nullptr || !constant->values.replaceable()) &&
      !std::holds_alternative<ExternNode>(node.op) &&
      !std::holds_alternative<SymbolicNode>(node.op) &&
      !std::holds_alternative<LoopNode>(node.op) &&
      absl::c_all_of(node.operands(),
                     [this](const std::string& name) {
                       return EntryOf(name).is_constant;
                     }) &&
      absl::c_none_of(Unknowns(node), [](Expr e) { return e.Is(Op::kSize); });
  Node& placed = scopes_[scope].nodes.emplace_back(std::move(node));
  std::vector<Tensor> results = placed.results();
  for (const Tensor& result : results) {
    Entry& entry = tensors_[result.name];
    entry.node = &placed;
    entry.scope = scope;
    entry.assignment = assignment_;
    entry.is_constant = is_constant;
  }
  return results;
}

Expr Builder::BeginLoop(Expr turns) {
  const Expr var = Var(NewName("turn"), turns);
  scopes_.emplace_back().loop.emplace().var = var;
  return var;
}

Tensor Builder::Carry(const Tensor& initial) {
  std::optional<LoopNode>& loop = scopes_.back().loop;
  CHECK(loop.has_value());
  Tensor current = {NewName("carry"), initial.type, initial.shape};
  tensors_[current.name].scope = scopes_.size() - 1;
  loop->carries.push_back({current, initial.name, {}, {}});
  return current;
}

// A tensor from outside the innermost body, or one listed twice, is copied.
std::vector<Tensor> Builder::DefinedInBody(const std::vector<Tensor>& tensors) {
  const size_t body = scopes_.size() - 1;
  std::vector<Tensor> defined;
  for (const Tensor& tensor : tensors) {
    const Entry& entry = EntryOf(tensor.name);
    if (entry.node != nullptr && entry.scope == body && !entry.literal &&
        !absl::c_linear_search(defined, tensor)) {
      defined.push_back(tensor);
      continue;
    }
    const Indices axes = Axes(tensor.shape);
    Stage copy = {.results = {NewName("copy")},
                  .axes = axes,
                  .values = {tensor.At(axes)}};
    defined.push_back(Place({std::move(copy)}, body)[0]);
  }
  return defined;
}

std::vector<Node> Builder::EndScope() {
  std::vector<Node> nodes;
  for (Node& node : scopes_.back().nodes) {
    for (const Tensor& result : node.results()) {
      Entry& entry = tensors_[result.name];
      entry.node = nullptr;
      entry.is_constant = false;
    }
    nodes.push_back(std::move(node));
  }
  scopes_.pop_back();
  return nodes;
}

std::vector<Tensor> Builder::EndLoop(const std::vector<Tensor>& next,
                                     const std::vector<Tensor>& stacked) {
  std::optional<LoopNode>& open = scopes_.back().loop;
  CHECK(open.has_value());
  CHECK_EQ(next.size(), open->carries.size());
  LoopNode loop = *open;
  std::vector<Tensor> results;
  for (const Tensor& tensor : DefinedInBody(next)) {
    LoopNode::Carry& carry = loop.carries[results.size()];
    carry.next = tensor.name;
    carry.result = NewName("last");
    results.push_back({carry.result, tensor.type, tensor.shape});
  }
  for (const Tensor& tensor : DefinedInBody(stacked)) {
    Shape shape = tensor.shape;
    shape.insert(shape.begin(), loop.var.arg(0));
    results.push_back({NewName("stack"), tensor.type, std::move(shape)});
    loop.stacks.push_back({tensor.name, results.back()});
  }
  loop.body = EndScope();
  AddNode({std::move(loop)});
  return results;
}

void Builder::BeginExtern() { scopes_.emplace_back(); }

std::vector<Tensor> Builder::EndExtern(ExternNode node) {
  node.results = DefinedInBody(node.results);
  node.body = EndScope();
  // Callers' names for the results replace the ones that the body gave them.
  for (const Tensor& result : node.results) tensors_[result.name] = {};
  return AddNode({std::move(node)});
}

const Node* Builder::Definition(std::string_view tensor) const {
  return EntryOf(tensor).node;
}

std::optional<Expr> Builder::LiteralOf(const Tensor& tensor) const {
  const Expr literal = EntryOf(tensor.name).literal;
  return literal ? std::optional(literal) : std::nullopt;
}

std::optional<Array> Builder::ValueOf(const Tensor& tensor) {
  if (!EntryOf(tensor.name).is_constant) return std::nullopt;
  // A stack, since a chain of nodes can be too long to recurse along.
  std::vector<std::string> pending = {tensor.name};
  while (!pending.empty()) {
    const Entry& entry = EntryOf(pending.back());
    if (entry.value) {
      pending.pop_back();
      continue;
    }
    const size_t waiting = pending.size();
    std::map<std::string, Array> operands;
    for (const std::string& name : entry.node->operands()) {
      operands[name] = EntryOf(name).value;
      if (!operands[name]) pending.push_back(name);
    }
    if (pending.size() > waiting) continue;
    if (IsTooLargeToEvaluate(*entry.node)) return std::nullopt;
    const absl::StatusOr<std::vector<Array>> values =
        EvaluateNode(*entry.node, operands);
    if (!values.ok()) return std::nullopt;
    const std::vector<Tensor> results = entry.node->results();
    for (size_t r = 0; r < results.size(); ++r) {
      tensors_[results[r].name].value = (*values)[r];
    }
  }
  return EntryOf(tensor.name).value;
}

}  // namespace kiln
