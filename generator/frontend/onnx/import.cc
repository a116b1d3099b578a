#include "generator/frontend/onnx/import.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <fstream>
#include <ios>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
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
#include "generator/frontend/onnx/converters.h"
#include "generator/frontend/onnx/initializers.h"
#include "generator/frontend/onnx/interface.h"
#include "generator/frontend/onnx/node.h"
#include "generator/frontend/onnx/signature.h"
#include "generator/frontend/onnx/tensor_data.h"
#include "generator/ops/builder.h"
#include "generator/ops/known.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "ir/array.h"
#include "ir/graph.h"
#include "ir/stage.h"
#include "onnx/defs/schema.h"
#include "onnx/onnx_pb.h"

namespace kiln {
namespace {

using onnx::AttributeProto;
using onnx::FunctionProto;
using onnx::GraphProto;
using onnx::NodeProto;
using onnx::OpSchema;
using List = std::vector<Value>;
using Attributes = std::map<std::string, const AttributeProto*>;

constexpr int kOldestOpset = 7;
// These count graphs within graphs and calls of functions.
constexpr int kMaxNesting = 64;
constexpr int64_t kMaxNodes = 200'000;

// Says that a step failed for a reason that is already on record.
absl::Status Reported() { return absl::AbortedError(""); }

std::string DomainOf(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

std::string OpOf(const NodeProto& node) {
  const std::string domain = DomainOf(node.domain());
  return absl::StrCat(domain, domain.empty() ? "" : ".", node.op_type());
}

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
  std::map<std::string, int> opsets = {};
  Attributes attributes = {};  // of the call of the function that it is in
  // Nullopt where a value could not be made.
  absl::flat_hash_map<std::string, std::optional<Tensor>> values = {};

  // In a function: what its outputs are called, what the names of its other
  // values start with, and the words for the node that calls it.
  absl::flat_hash_map<std::string, std::string> outer_names = {};
  std::string prefix = {};
  std::string caller = {};

  template <typename Protos>
  void ImportOpsets(const Protos& imports) {
    for (const onnx::OperatorSetIdProto& opset : imports) {
      opsets[DomainOf(opset.domain())] =
          static_cast<int>(std::clamp<int64_t>(opset.version(), 0, INT32_MAX));
    }
  }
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

// `node` with the caller's attributes in place of references to them.
NodeProto Resolved(const NodeProto& node, const Attributes& callers) {
  NodeProto resolved = node;
  resolved.clear_attribute();
  for (const AttributeProto& attribute : node.attribute()) {
    if (attribute.ref_attr_name().empty()) {
      *resolved.add_attribute() = attribute;
    } else if (const auto it = callers.find(attribute.ref_attr_name());
               it != callers.end()) {
      AttributeProto* copy = resolved.add_attribute();
      *copy = *it->second;
      copy->set_name(attribute.name());
    }
  }
  return resolved;
}

// How a node's op is defined: by a converter if there is one, else by a
// function of the model's or of the schema's.
struct Meaning {
  int opset = 0;
  const OpSchema* schema = nullptr;
  const Converter* converter = nullptr;
  const FunctionProto* function = nullptr;

  // The node's attributes, over the defaults.
  Attributes AttributesOf(const NodeProto& node) const {
    Attributes all;
    if (schema != nullptr) {
      for (const auto& [name, attribute] : schema->attributes()) {
        if (attribute.default_value.has_type()) {
          all[name] = &attribute.default_value;
        }
      }
    } else if (function != nullptr) {
      for (const AttributeProto& a : function->attribute_proto()) {
        all[a.name()] = &a;
      }
    }
    for (const AttributeProto& a : node.attribute()) all[a.name()] = &a;
    return all;
  }
};

// The ONNX library reports a node that breaks its schema by throwing.
template <typename Action>
absl::Status Catching(Action action) {
  try {
    action();
  } catch (const std::exception& error) {
    return Invalid("is malformed: ", error.what());
  }
  return absl::OkStatus();
}

// The schema's body for this node, which may depend on its inputs' types.
absl::StatusOr<FunctionProto> SchemaBody(const Meaning& meaning,
                                         const NodeProto& node,
                                         const List& inputs) {
  const OpSchema& schema = *meaning.schema;
  if (!schema.HasContextDependentFunction()) {
    // A body may be written in a later opset than the one that began its op.
    const FunctionProto* body = schema.GetFunction(meaning.opset);
    return *(body != nullptr
                 ? body
                 : schema.GetFunction(schema.function_opset_versions()[0]));
  }
  std::vector<onnx::TypeProto> types(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto* tensor = inputs[i].As<Tensor>();
    if (tensor == nullptr) continue;
    onnx::TypeProto::Tensor* type = types[i].mutable_tensor_type();
    type->set_elem_type(ToOnnxType(tensor->type));
    onnx::TensorShapeProto* shape = type->mutable_shape();
    for (const Expr extent : tensor->shape) {
      onnx::TensorShapeProto::Dimension* dimension = shape->add_dim();
      if (extent.AsInt()) dimension->set_dim_value(extent.integer());
    }
  }
  const int opset = std::max(
      meaning.opset, schema.context_dependent_function_opset_versions()[0]);
  FunctionProto body;
  bool built = false;
  ABSL_RETURN_IF_ERROR(Catching([&] {
    built = schema.BuildContextDependentFunction(
        onnx::FunctionBodyBuildContextImpl(node, types), body, opset);
  }));
  if (!built) return Unsupported("has no definition for these operands");
  return body;
}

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
        signature_(b_, options, errors_) {
    for (const FunctionProto& f : model.functions()) {
      functions_[{DomainOf(f.domain()), f.name(), f.overload()}] = &f;
    }
  }

  // `needed` gains the replaceable initializers whose values were wanted.
  absl::StatusOr<Function> Run(const std::vector<Initializer>& initializers,
                               std::set<std::string>& needed) && {
    const GraphProto& graph = model_.graph();
    const OnnxInterface& interface = options_.interface;
    Scope scope;
    scope.ImportOpsets(model_.opset_import());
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

  template <typename Proto>
  absl::StatusOr<Tensor> ConstantOf(const Proto& proto) {
    ABSL_ASSIGN_OR_RETURN(const Array values, ReadOnnxTensor(proto, path_));
    return AddConstant(b_, values);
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

  absl::StatusOr<Meaning> MeaningOf(const NodeProto& node,
                                    const Scope& scope) const {
    const std::string domain = DomainOf(node.domain());
    Meaning meaning;
    if (const auto it =
            functions_.find({domain, node.op_type(), node.overload()});
        it != functions_.end()) {
      meaning.function = it->second;
      return meaning;
    }
    if (const auto it = scope.opsets.find(domain); it != scope.opsets.end()) {
      meaning.opset = it->second;
    }
    const auto schema_at = [&](int opset) {
      return onnx::OpSchemaRegistry::Schema(node.op_type(), opset, domain);
    };
    meaning.schema = schema_at(meaning.opset);
    if (domain.empty()) {
      const int newest =
          onnx::OpSchemaRegistry::DomainToVersionRange::Instance()
              .Map()
              .at(domain)
              .second;
      if (meaning.opset > newest ||
          meaning.schema != schema_at(std::max(meaning.opset, kOldestOpset))) {
        return Unsupported("is from opset ", meaning.opset, ", and kiln reads ",
                           kOldestOpset, " to ", newest);
      }
      if (meaning.schema == nullptr) {
        return Invalid("is no op of opset ", meaning.opset);
      }
    }
    if (const auto it = AllConverters().find(OpOf(node));
        it != AllConverters().end()) {
      meaning.converter = &it->second;
    } else if (meaning.schema == nullptr ||
               !(meaning.schema->HasFunction() ||
                 meaning.schema->HasContextDependentFunction())) {
      return Unsupported("is not supported");
    }
    if (meaning.schema != nullptr) {
      ABSL_RETURN_IF_ERROR(Catching([&] { meaning.schema->Verify(node); }));
    }
    return meaning;
  }

  // A tensor for each output that could be made.
  absl::StatusOr<List> Results(const NodeProto& node, const Scope& scope,
                               const std::string& subject,
                               const std::string& first_output) {
    ABSL_ASSIGN_OR_RETURN(const Meaning meaning, MeaningOf(node, scope));
    List inputs;
    for (const std::string& name : node.input()) {
      inputs.emplace_back();
      // A function's input that its caller left out has an empty name.
      if (name.empty() || scope.NameOf(name).empty()) continue;
      ABSL_ASSIGN_OR_RETURN(inputs.back(), scope.Find(name));
    }
    if (meaning.converter != nullptr) {
      return RunConverter(meaning, node, scope, std::move(inputs));
    }
    Scope body = {.opsets = scope.opsets,
                  .attributes = meaning.AttributesOf(node),
                  .prefix = scope.NameOf(first_output) + "_",
                  .caller = scope.caller.empty() ? subject : scope.caller};
    if (meaning.function != nullptr) {
      return Expand(*meaning.function, node, inputs, scope, body);
    }
    ABSL_ASSIGN_OR_RETURN(const FunctionProto function,
                          SchemaBody(meaning, node, inputs));
    return Expand(function, node, inputs, scope, body);
  }

  absl::StatusOr<List> Expand(const FunctionProto& function,
                              const NodeProto& node, const List& inputs,
                              const Scope& outer, Scope& body) {
    body.ImportOpsets(function.opset_import());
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

  absl::StatusOr<Value> ValueOf(const AttributeProto& attribute) {
    List list;
    switch (attribute.type()) {
      case AttributeProto::INT:
        return IntegerValue(attribute.i());
      case AttributeProto::FLOAT:
        return RealValue(attribute.f());
      case AttributeProto::STRING:
        return attribute.s();
      case AttributeProto::TENSOR:
        return ConstantOf(attribute.t());
      case AttributeProto::SPARSE_TENSOR:
        return ConstantOf(attribute.sparse_tensor());
      case AttributeProto::INTS:
        for (const int64_t i : attribute.ints())
          list.push_back(IntegerValue(i));
        return list;
      case AttributeProto::FLOATS:
        for (const float f : attribute.floats()) list.push_back(RealValue(f));
        return list;
      case AttributeProto::STRINGS:
        return List(attribute.strings().begin(), attribute.strings().end());
      default:
        return Unsupported("has an attribute `", attribute.name(),
                           "` of a kind that kiln lacks");
    }
  }

  absl::StatusOr<List> RunConverter(const Meaning& meaning,
                                    const NodeProto& proto, const Scope& scope,
                                    List inputs) {
    OnnxNode node = {b_,
                     meaning.schema != nullptr ? meaning.schema->SinceVersion()
                                               : meaning.opset,
                     std::move(inputs),
                     {}};
    for (const std::string& name : proto.output()) {
      node.outputs.push_back(!name.empty());
    }
    for (const auto& [name, attribute] : meaning.AttributesOf(proto)) {
      if (attribute->type() != AttributeProto::GRAPH) {
        ABSL_ASSIGN_OR_RETURN(node.attributes[name], ValueOf(*attribute));
        continue;
      }
      node.graphs[name] = [&, attribute](const Tensors& operands) {
        return BuildSubgraph(attribute->g(), scope, operands);
      };
    }
    ABSL_ASSIGN_OR_RETURN(const Value result, (*meaning.converter)(node));
    ABSL_ASSIGN_OR_RETURN(const Tensors tensors, node.Get<Tensors>(result));
    return List(tensors.begin(), tensors.end());
  }

  const std::string& path_;
  const onnx::ModelProto& model_;
  const OnnxOptions& options_;
  Builder b_;
  std::vector<absl::Status> errors_;
  Signature signature_;
  // By domain, name and overload.
  std::map<std::tuple<std::string, std::string, std::string>,
           const FunctionProto*>
      functions_;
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
