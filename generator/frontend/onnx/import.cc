#include "generator/frontend/onnx/import.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <ios>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "generator/frontend/bindings.h"
#include "generator/frontend/onnx/attributes.h"
#include "generator/frontend/onnx/initializers.h"
#include "generator/frontend/onnx/interface.h"
#include "generator/frontend/onnx/node.h"
#include "generator/frontend/onnx/op_definitions.h"
#include "generator/frontend/onnx/signature.h"
#include "generator/ops/builder.h"
#include "generator/ops/known.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "ir/array.h"
#include "ir/graph.h"
#include "ir/stage.h"
#include "onnx/onnx_pb.h"

namespace kiln {
namespace {

using onnx::AttributeProto;
using onnx::FunctionProto;
using onnx::GraphProto;
using onnx::NodeProto;
using List = std::vector<Value>;

// These count graphs within graphs and calls of functions.
constexpr int kMaxNesting = 64;
constexpr int64_t kMaxNodes = 200'000;

// Says that a step failed for a reason that is already on record.
absl::Status Reported() { return absl::AbortedError(""); }

std::vector<std::string> OutputNames(const GraphProto& graph) {
  std::vector<std::string> names;
  for (const onnx::ValueInfoProto& output : graph.output()) {
    names.push_back(output.name());
  }
  return names;
}

// The values that a graph or a function's body can see.
struct Scope {
  const Scope* parent = nullptr;  // the graph around a subgraph
  Opsets opsets = {};
  Attributes attributes = {};  // of the call of the function that it is in
  // Nullopt where a value could not be made.
  absl::flat_hash_map<std::string, std::optional<Tensor>> values = {};

  // In a function: what its outputs are called, what the names of its other
  // values start with, and the words for the node that calls it.
  absl::flat_hash_map<std::string, std::string> outer_names = {};
  std::string prefix = {};
  std::string caller = {};

  std::string NameOf(const std::string& value) const {
    const auto it = outer_names.find(value);
    return it != outer_names.end() ? it->second : prefix + value;
  }
  absl::StatusOr<Tensor> Find(const std::string& name) const {
    const auto it = values.find(name);
    if (it == values.end()) {
      if (parent != nullptr) return parent->Find(name);
      return Invalid("needs `", name, "`, which nothing before it defines");
    }
    if (!it->second) return Reported();
    return *it->second;
  }
};

// Builds as much of a model as it can, so that one run finds every problem. A
// problem that no output depends on does no harm.
class Importer {
 public:
  Importer(const std::string& path, const onnx::ModelProto& model,
           const OnnxOptions& options)
      : path_(path),
        model_(model),
        options_(options),
        b_(std::filesystem::path(path).stem(), path),
        signature_(b_, options, errors_),
        definitions_(model) {}

  // `needed` gains the replaceable initializers whose values were wanted.
  absl::StatusOr<Function> Run(const std::vector<Initializer>& initializers,
                               std::set<std::string>& needed) && {
    const GraphProto& graph = model_.graph();
    const OnnxInterface& interface = options_.interface;
    Scope scope;
    for (const auto& opset : model_.opset_import()) Import(opset, scope.opsets);
    AddInitializers(initializers, scope);
    for (const Initializer& initializer : initializers) {
      Cut(initializer.name, scope);
    }
    // A cut may do without the inputs that are at fault.
    const bool has_signature = AddInputs(graph, scope) || interface.cuts();
    const std::vector<std::string> declared = OutputNames(graph);
    const std::vector<std::string>& names =
        interface.outputs.empty() ? declared : interface.outputs;
    const absl::StatusOr<Tensors> outputs = BuildGraph(graph, names, scope);
    Record("the graph", outputs.status());
    needed.merge(needed_weights_);
    if (!outputs.ok() || !has_signature) return Summary();
    for (size_t o = 0; o < names.size(); ++o) {
      b_.AddOutput(names[o], (*outputs)[o]);
    }
    absl::StatusOr<Function> function =
        WithInterface(std::move(b_).Finish(), interface);
    if (function.ok()) return function;
    errors_ = {function.status()};
    return Summary();
  }

 private:
  void Record(std::string_view subject, const absl::Status& status) {
    if (status.ok() || status == Reported()) return;
    std::string message = absl::StrCat(subject, " ", status.message());
    if (const std::optional<std::string> unknown = UnknownTensor(status)) {
      needed_weights_.merge(signature_.WeightsBehind(*unknown));
      const std::set<std::string> inputs = signature_.InputsBehind(*unknown);
      if (options_.needed_inputs != nullptr) {
        options_.needed_inputs->insert(inputs.begin(), inputs.end());
      }
      if (!inputs.empty()) {
        absl::StrAppend(&message, "; it comes from the input `",
                        absl::StrJoin(inputs, "`, `"), "`");
      }
    }
    errors_.emplace_back(status.code(), message);
  }

  absl::Status Summary() const {
    std::vector<std::string> lines;
    for (const absl::Status& error : errors_) {
      lines.push_back(absl::StrCat(path_, ": error: ", error.message()));
      // Names from the model must not start lines or steer a terminal.
      absl::c_replace_if(lines.back(), absl::ascii_iscntrl, ' ');
    }
    return {absl::c_any_of(errors_, absl::IsUnimplemented)
                ? absl::StatusCode::kUnimplemented
                : absl::StatusCode::kInvalidArgument,
            absl::StrJoin(lines, "\n")};
  }

  void AddInitializers(const std::vector<Initializer>& initializers,
                       Scope& scope) {
    for (const auto& [name, values] : initializers) {
      b_.BeginAssignment(scope.NameOf(name), path_);
      Record(absl::StrCat("initializer `", name, "`"), values.status());
      std::optional<Tensor>& tensor = scope.values[name];
      tensor = values.ok()
                   ? std::optional(signature_.AddInitializer(name, *values))
                   : std::nullopt;
      if (tensor) b_.SetName(*tensor, scope.NameOf(name));
    }
  }

  // Makes the value `name` an input, if the model is cut there. It is like the
  // tensor that it replaces, or if that could not be made, as it is declared.
  void Cut(const std::string& name, Scope& scope) {
    if (scope.parent != nullptr || !scope.caller.empty() ||
        !absl::c_linear_search(options_.interface.inputs, name)) {
      return;
    }
    std::optional<Tensor>& value = scope.values[name];
    if (value) {
      value = signature_.AddInput({name, value->type, value->shape});
      return;
    }
    const auto& declared = model_.graph().value_info();
    const auto info =
        std::ranges::find(declared, name, &onnx::ValueInfoProto::name);
    if (info != declared.end()) value = AddInput(*info);
  }

  std::optional<Tensor> AddInput(const onnx::ValueInfoProto& info) {
    const absl::StatusOr<OnnxInput> input = Declaration(info);
    Record(absl::StrCat("input `", info.name(), "`"), input.status());
    b_.BeginAssignment(info.name(), path_);
    return input.ok() ? signature_.Add(*input) : std::nullopt;
  }

  bool AddInputs(const GraphProto& graph, Scope& scope) {
    bool complete = true;
    for (const onnx::ValueInfoProto& info : graph.input()) {
      const auto [entry, is_new] = scope.values.try_emplace(info.name());
      if (!is_new) continue;
      entry->second = AddInput(info);
      complete = complete && entry->second.has_value();
    }
    return complete;
  }

  absl::StatusOr<Tensors> BuildGraph(const GraphProto& graph,
                                     const std::vector<std::string>& names,
                                     Scope& scope) {
    if (names.empty()) return Invalid("has no outputs");
    ABSL_RETURN_IF_ERROR(BuildNodes(graph.node(), scope));
    Tensors outputs;
    for (const std::string& name : names) {
      if (&names == &options_.interface.outputs &&
          !scope.values.contains(name)) {
        return Invalid("has no tensor `", name, "` to make an output");
      }
      ABSL_ASSIGN_OR_RETURN(outputs.emplace_back(), scope.Find(name));
    }
    return outputs;
  }

  absl::StatusOr<Tensors> BuildSubgraph(const GraphProto& graph,
                                        const Scope& outer,
                                        const Tensors& inputs) {
    if (std::ssize(inputs) != graph.input_size()) {
      return Invalid("gives ", inputs.size(), " inputs to a graph that takes ",
                     graph.input_size());
    }
    Scope scope = {.parent = &outer,
                   .opsets = outer.opsets,
                   .attributes = outer.attributes,
                   .outer_names = outer.outer_names,
                   .prefix = outer.prefix,
                   .caller = outer.caller};
    AddInitializers(ReadInitializers(graph, path_), scope);
    for (int i = 0; i < graph.input_size(); ++i) {
      scope.values[graph.input(i).name()] = inputs[i];
    }
    return BuildGraph(graph, OutputNames(graph), scope);
  }

  template <typename Nodes>
  absl::Status BuildNodes(const Nodes& nodes, Scope& scope) {
    nodes_ += nodes.size();
    if (nesting_ == kMaxNesting || nodes_ > kMaxNodes) {
      if (std::exchange(overflowed_, true)) return Reported();
      return Unsupported("passes the limit of ", kMaxNodes, " nodes or ",
                         kMaxNesting, " nested graphs and functions");
    }
    ++nesting_;
    for (const NodeProto& node : nodes) {
      const bool refers = absl::c_any_of(node.attribute(), [](const auto& a) {
        return !a.ref_attr_name().empty();
      });
      if (refers) {
        BuildNode(Resolved(node, scope.attributes), scope);
      } else {
        BuildNode(node, scope);
      }
    }
    --nesting_;
    return absl::OkStatus();
  }

  void BuildNode(const NodeProto& node, Scope& scope) {
    const auto named = absl::c_find_if(
        node.output(), [](const std::string& name) { return !name.empty(); });
    if (named == node.output().end()) return;
    const std::string subject =
        scope.caller.empty()
            ? absl::StrCat(OpOf(node), " node `",
                           node.name().empty() ? *named : node.name(), "`")
            : absl::StrCat(OpOf(node), " within ", scope.caller);
    b_.BeginAssignment(scope.NameOf(*named),
                       absl::StrCat(path_, ": ", subject));
    absl::StatusOr<List> results = Results(node, scope, subject, *named);
    for (int o = 0; results.ok() && o < node.output_size(); ++o) {
      if (o >= std::ssize(*results) && !node.output(o).empty()) {
        results = Unsupported("has no output number ", o, " in kiln");
      }
    }
    Record(subject, results.status());
    for (int o = 0; o < node.output_size(); ++o) {
      if (node.output(o).empty()) continue;
      std::optional<Tensor>& value = scope.values[node.output(o)];
      value = results.ok() ? std::optional(*(*results)[o].As<Tensor>())
                           : std::nullopt;
      if (value) b_.SetName(*value, scope.NameOf(node.output(o)));
      Cut(node.output(o), scope);
    }
  }

  // A tensor for each output that could be made.
  absl::StatusOr<List> Results(const NodeProto& node, const Scope& scope,
                               const std::string& subject,
                               const std::string& first_output) {
    ABSL_ASSIGN_OR_RETURN(const OpDefinition definition,
                          definitions_.Find(node, scope.opsets));
    List inputs;
    for (const std::string& name : node.input()) {
      inputs.emplace_back();
      // A function's input that its caller left out has an empty name.
      if (name.empty() || scope.NameOf(name).empty()) continue;
      ABSL_ASSIGN_OR_RETURN(inputs.back(), scope.Find(name));
    }
    if (definition.converter != nullptr) {
      return RunConverter(definition, node, scope, std::move(inputs));
    }
    Scope body = {.opsets = scope.opsets,
                  .attributes = definition.AttributesOf(node),
                  .prefix = scope.NameOf(first_output) + "_",
                  .caller = scope.caller.empty() ? subject : scope.caller};
    if (definition.function != nullptr) {
      // Calls can double at each level, so do not wait to reach the limit.
      const int64_t more =
          definitions_.CountNodes(*definition.function, kMaxNesting);
      if (nodes_ + more > kMaxNodes) nodes_ += more;
      return Expand(*definition.function, node, inputs, scope, body);
    }
    ABSL_ASSIGN_OR_RETURN(const FunctionProto function,
                          definition.SchemaBody(node, inputs));
    return Expand(function, node, inputs, scope, body);
  }

  absl::StatusOr<List> Expand(const FunctionProto& function,
                              const NodeProto& node, const List& inputs,
                              const Scope& outer, Scope& body) {
    for (const auto& opset : function.opset_import())
      Import(opset, body.opsets);
    for (int i = 0; i < function.input_size(); ++i) {
      if (i < std::ssize(inputs) && !inputs[i].IsNone()) {
        body.values[function.input(i)] = *inputs[i].As<Tensor>();
      } else {
        body.outer_names[function.input(i)] = "";
      }
    }
    const int count = std::min(function.output_size(), node.output_size());
    for (int o = 0; o < count; ++o) {
      if (node.output(o).empty()) continue;
      body.outer_names[function.output(o)] = outer.NameOf(node.output(o));
    }
    ABSL_RETURN_IF_ERROR(BuildNodes(function.node(), body));
    List results(count);
    for (int o = 0; o < count; ++o) {
      if (node.output(o).empty()) continue;
      ABSL_ASSIGN_OR_RETURN(results[o], body.Find(function.output(o)));
    }
    return results;
  }

  absl::StatusOr<List> RunConverter(const OpDefinition& definition,
                                    const NodeProto& proto, const Scope& scope,
                                    List inputs) {
    OnnxNode node = {b_, definition.Version(), std::move(inputs), {}};
    for (const std::string& name : proto.output()) {
      node.outputs.push_back(!name.empty());
    }
    for (const auto& [name, attribute] : definition.AttributesOf(proto)) {
      if (attribute->type() != AttributeProto::GRAPH) {
        ABSL_ASSIGN_OR_RETURN(node.attributes[name],
                              ValueOf(*attribute, b_, path_));
        continue;
      }
      node.graphs[name] = [&, attribute](const Tensors& operands) {
        return BuildSubgraph(attribute->g(), scope, operands);
      };
    }
    ABSL_ASSIGN_OR_RETURN(const Value result, (*definition.converter)(node));
    ABSL_ASSIGN_OR_RETURN(const Tensors tensors, node.Get<Tensors>(result));
    return List(tensors.begin(), tensors.end());
  }

  const std::string& path_;
  const onnx::ModelProto& model_;
  const OnnxOptions& options_;
  Builder b_;
  std::vector<absl::Status> errors_;
  Signature signature_;
  OpDefinitions definitions_;
  int nesting_ = 0;
  int64_t nodes_ = 0;
  bool overflowed_ = false;
  std::set<std::string> needed_weights_;
};

absl::StatusOr<onnx::ModelProto> ReadModel(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return Invalid(path, ": error: cannot open the file");
  onnx::ModelProto model;
  if (!model.ParseFromIstream(&file) || !model.has_graph()) {
    return Invalid(path, ": error: this is not an ONNX model, or is damaged");
  }
  return model;
}

}  // namespace

absl::StatusOr<Function> ImportOnnx(const std::string& path,
                                    const OnnxOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const onnx::ModelProto model, ReadModel(path));
  std::vector<Initializer> given = ReadInitializers(model.graph(), path);
  Bindings* bindings = options.bindings;
  if (bindings != nullptr) Override(given, *bindings);
  // Only building the graph shows which initializers it needs the values of.
  for (std::set<std::string> needed;;) {
    std::vector<Initializer> initializers = given;
    if (bindings != nullptr && bindings->external_weights()) {
      MakeReplaceable(initializers, model.graph(),
                      bindings->NumberOfModel(path), needed);
    }
    const size_t before = needed.size();
    absl::StatusOr<Function> function =
        Importer(path, model, options).Run(initializers, needed);
    if (function.ok() || needed.size() == before) return function;
  }
}

absl::StatusOr<std::map<std::string, Array>> ReadOnnxWeights(
    const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const onnx::ModelProto model, ReadModel(path));
  std::map<std::string, Array> weights;
  for (const auto& [name, values] : ReadInitializers(model.graph(), path)) {
    if (!values.ok()) {
      return Invalid(path, ": error: initializer `", name, "` ",
                     values.status().message());
    }
    weights[name] = *values;
  }
  return weights;
}

}  // namespace kiln
