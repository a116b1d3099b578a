#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "generator/ops/assembly.h"
#include "generator/ops/builder.h"
#include "generator/ops/define.h"
#include "generator/ops/families.h"
#include "generator/ops/op.h"
#include "generator/ops/product.h"
#include "generator/ops/registry.h"
#include "generator/ops/shapes.h"
#include "generator/ops/value.h"
#include "generator/ops/view.h"
#include "ir/dtype.h"
#include "ir/expr.h"
#include "ir/stage.h"
#include "ir/visit.h"

namespace kiln {
namespace {

using Optional = std::optional<Tensor>;
using Strings = std::vector<std::string>;
using Activation = std::function<Expr(Expr)>;

// The operands and attributes that the three layers share.
struct Layer {
  Tensor x;
  Tensor w;
  Tensor r;
  Optional bias;
  Optional lengths;
  std::vector<Optional> initial;  // the hidden state first
  std::string direction;
  bool batch_first = false;
  Strings activations;
  std::vector<double> alphas;
  std::vector<double> betas;
  std::optional<double> clip;
};

// One step of one direction. States are [batch, hidden], in f32 for half types.
struct Step {
  Builder& b;
  const Layer& layer;
  Expr direction;
  Expr time;
  Tensor projected;  // [time, batch, gates * hidden]: x w' plus its bias
  Tensors state;
  const Activation* activations;

  Expr hidden() const { return layer.r.shape[2]; }

  // `h` times the recurrent weights of `count` gates from `first` on.
  Tensor Recur(const Tensor& h, int first, int count) const {
    return b.Reduce(
        "recurrence", {h.shape[0], hidden() * count}, {hidden()}, Op::kAdd,
        [&](const Indices& i, const Indices& k) {
          return WideProduct(
              h.At({i[0], k[0]}),
              layer.r.At({direction, hidden() * first + i[1], k[0]}));
        });
  }
  Expr Gate(const Tensor& gates, int gate, const Indices& i) const {
    return gates.At({i[0], hidden() * gate + i[1]});
  }
  Expr Input(int gate, const Indices& i) const {
    return projected.At({time, i[0], hidden() * gate + i[1]});
  }
  Expr RecurrentBias(int gate, const Indices& i) const {
    if (!layer.bias) return Constant(projected.type, 0);
    return Widen(
        layer.bias->At({direction, layer.r.shape[1] + hidden() * gate + i[1]}));
  }
  // What goes into a gate's activation, given its part of the recurrence.
  Expr Sum(int gate, Expr recurrence, const Indices& i) const {
    const Expr sum = Input(gate, i) + recurrence;
    return layer.bias ? sum + RecurrentBias(gate, i) : sum;
  }
  Expr Activate(int activation, Expr e) const {
    if (layer.clip) e = Min(Max(e, -*layer.clip), *layer.clip);
    return activations[activation](e);
  }
};

struct Cell {
  int gates;
  Strings activations;  // the defaults
  std::function<Tensors(const Step&)> next_state;
};

// The elementwise op that ONNX or a spec calls `name`.
const OpDef* FindActivation(std::string_view name) {
  const auto plain = [](std::string_view text) {
    return absl::StrReplaceAll(text, {{"_", ""}});
  };
  for (const OpFamily& family : OpFamilies()) {
    for (const OpDef& op : family.ops) {
      if (op.elementwise &&
          absl::EqualsIgnoreCase(plain(op.name), plain(name))) {
        return &op;
      }
    }
  }
  return nullptr;
}

// Each activation that has an alpha or a beta takes the next one given.
absl::StatusOr<std::vector<Activation>> Activations(Builder& b,
                                                    const Layer& layer,
                                                    const Strings& names) {
  std::vector<Activation> activations;
  size_t alphas = 0;
  size_t betas = 0;
  for (const std::string& name : names) {
    const OpDef* op = FindActivation(name);
    if (op == nullptr) return Unsupported("has no activation \"", name, "\"");
    OpArguments arguments = {{Local("x", Accumulator(layer.x.type))}};
    for (const Parameter& parameter : op->parameters) {
      if (parameter.name == "alpha" && alphas < layer.alphas.size()) {
        arguments.keywords.emplace_back("alpha",
                                        RealValue(layer.alphas[alphas++]));
      } else if (parameter.name == "beta" && betas < layer.betas.size()) {
        arguments.keywords.emplace_back("beta",
                                        RealValue(layer.betas[betas++]));
      }
    }
    const Expr x = *arguments.positional[0].As<Expr>();
    const Value y = BuildOp(b, *op, arguments).value_or(Value());
    if (y.As<Expr>() == nullptr || y.As<Expr>()->type() != x.type()) {
      return Invalid("cannot use \"", name, "\" as an activation");
    }
    activations.emplace_back([x, formula = *y.As<Expr>()](Expr e) {
      return Substitute(formula, {{x, e}});
    });
  }
  return activations;
}

absl::Status CheckOperand(const Builder& b, const Layer& layer,
                          const Optional& operand, const Shape& shape,
                          std::string_view role) {
  if (!operand) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(CheckSameType(b, layer.x, *operand));
  return CheckShapeIs(b, *operand, shape, role);
}

// Checks the operands, and puts time and direction before batch in each.
absl::Status Prepare(Builder& b, Layer& layer, int gates, Expr directions) {
  ABSL_RETURN_IF_ERROR(CheckFloat(b, layer.x));
  ABSL_RETURN_IF_ERROR(CheckRank(b, layer.x, 3, 3));
  ABSL_RETURN_IF_ERROR(CheckRank(b, layer.r, 3, 3));
  const std::vector<int> order =
      layer.batch_first ? std::vector{1, 0, 2} : std::vector{0, 1, 2};
  layer.x = Permuted(b, layer.x, order);
  const Expr batch = layer.x.shape[1];
  const Expr hidden = layer.r.shape[2];
  const Expr rows = hidden * gates;
  ABSL_RETURN_IF_ERROR(CheckOperand(b, layer, layer.w,
                                    {directions, rows, layer.x.shape[2]},
                                    "input weights"));
  ABSL_RETURN_IF_ERROR(CheckOperand(
      b, layer, layer.r, {directions, rows, hidden}, "recurrent weights"));
  ABSL_RETURN_IF_ERROR(
      CheckOperand(b, layer, layer.bias, {directions, rows * 2}, "a bias"));
  for (Optional& state : layer.initial) {
    ABSL_RETURN_IF_ERROR(CheckOperand(
        b, layer, state, Pick({directions, batch, hidden}, order), "a state"));
    if (state) state = Permuted(b, *state, order);
  }
  if (!layer.lengths) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(CheckIndices(b, *layer.lengths));
  return CheckShapeIs(b, *layer.lengths, {batch}, "lengths");
}

// The inputs' share of every gate at every time, in one product.
Tensor Project(Builder& b, const Layer& layer, Expr direction) {
  const Tensor& x = layer.x;
  const Shape shape = With(x.shape, 2, layer.w.shape[1]);
  Tensor product =
      b.Reduce("projection", shape, {x.shape[2]}, Op::kAdd,
               [&](const Indices& i, const Indices& k) {
                 return WideProduct(x.At(With(i, 2, k[0])),
                                    layer.w.At({direction, i[2], k[0]}));
               });
  if (!layer.bias) return product;
  return b.Map("bias", shape, [&](const Indices& i) {
    return product.At(i) + Widen(layer.bias->At({direction, i[2]}));
  });
}

// The state after `step`, and then its output. Past the end of a sequence, the
// state stands still and the output is zero.
Tensors Advance(const Step& step, const Cell& cell) {
  Tensors next = cell.next_state(step);
  next.push_back(next[0]);
  const Optional& lengths = step.layer.lengths;
  for (size_t s = 0; lengths && s < next.size(); ++s) {
    next[s] = step.b.Map("masked", next[s].shape, [&](const Indices& i) {
      const Expr live = Lt(Cast(DType::kI64, step.time),
                           Cast(DType::kI64, lengths->At({i[0]})));
      return Select(live, next[s].At(i),
                    s < step.state.size() ? step.state[s].At(i)
                                          : Constant(next[s].type, 0));
    });
  }
  return next;
}

// The last states of one direction, and then its outputs in order of time.
Tensors RunDirection(Builder& b, const Layer& layer, const Cell& cell,
                     Expr direction, bool reverse,
                     const Activation* activations) {
  Step step = {
      b,  layer,      direction, Index(0), Project(b, layer, direction),
      {}, activations};
  const DType type = step.projected.type;
  for (const Optional& initial : layer.initial) {
    step.state.push_back(
        initial
            ? CastTo(b, Selected(b, *initial, 0, direction), type)
            : b.Literal(Constant(type, 0), {layer.x.shape[1], step.hidden()}));
  }
  const Expr steps = layer.x.shape[0];
  if (steps == Index(1)) {
    Tensors results = Advance(step, cell);
    results.back() = Unsqueezed(b, results.back(), {0});
    return results;
  }
  const Expr turn = b.BeginLoop(steps);
  step.time = reverse ? steps - 1 - turn : turn;
  for (Tensor& state : step.state) state = b.Carry(state);
  Tensors next = Advance(step, cell);
  const Tensor output = next.back();
  next.pop_back();
  Tensors results = b.EndLoop(next, {output});
  if (reverse) results.back() = Flipped(b, results.back(), {0});
  return results;
}

// Every hidden state, [time, direction, batch, hidden], and then the last
// states, [direction, batch, hidden]. With `batch_first`, batch comes first.
absl::StatusOr<Tensors> Run(Builder& b, Layer layer, const Cell& cell) {
  ABSL_ASSIGN_OR_RETURN(const int kind,
                        Choose("direction", layer.direction,
                               {"forward", "reverse", "bidirectional"}));
  const size_t directions = kind == 2 ? 2 : 1;
  ABSL_RETURN_IF_ERROR(
      Prepare(b, layer, cell.gates, Index(static_cast<int64_t>(directions))));
  const size_t each = cell.activations.size();
  const Strings& names =
      layer.activations.empty() ? cell.activations : layer.activations;
  if (names.size() != each && names.size() != 2 * each) {
    return Invalid("needs ", each, " activations for each direction");
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<Activation> activations,
                        Activations(b, layer, names));
  std::vector<Tensors> parts(layer.initial.size() + 1);
  for (size_t d = 0; d < directions; ++d) {
    const Tensors results = RunDirection(
        b, layer, cell, Index(static_cast<int64_t>(d)), kind == 1 || d == 1,
        &activations[d * each % names.size()]);
    parts[0].push_back(Unsqueezed(b, results.back(), {1}));
    for (size_t s = 1; s < parts.size(); ++s) {
      parts[s].push_back(Unsqueezed(b, results[s - 1], {0}));
    }
  }
  Tensors results;
  for (const Tensors& part : parts) {
    const bool all = results.empty();
    ABSL_ASSIGN_OR_RETURN(Tensor joined, Concatenate(b, part, all ? 1 : 0));
    if (layer.batch_first) {
      joined = Permuted(b, joined,
                        all ? std::vector{2, 0, 1, 3} : std::vector{1, 0, 2});
    }
    results.push_back(CastTo(b, joined, layer.x.type));
  }
  return results;
}

Tensors RnnStep(const Step& s) {
  const Tensor gates = s.Recur(s.state[0], 0, 1);
  return {s.b.Map("hidden", s.state[0].shape, [&](const Indices& i) {
    return s.Activate(0, s.Sum(0, gates.At(i), i));
  })};
}

// The gates are update, reset and candidate.
Tensors GruStep(const Step& s, bool linear_before_reset) {
  const Tensor& h = s.state[0];
  const Tensor gates = s.Recur(h, 0, linear_before_reset ? 3 : 2);
  const auto gate = [&](int g, const Indices& i) {
    return s.Activate(0, s.Sum(g, s.Gate(gates, g, i), i));
  };
  Optional late;
  if (!linear_before_reset) {
    late =
        s.Recur(s.b.Map("reset", h.shape,
                        [&](const Indices& i) { return gate(1, i) * h.At(i); }),
                2, 1);
  }
  return {s.b.Map("hidden", h.shape, [&](const Indices& i) {
    const Expr sum =
        late ? s.Sum(2, late->At(i), i)
             : s.Input(2, i) +
                   gate(1, i) * (s.Gate(gates, 2, i) + s.RecurrentBias(2, i));
    return (1 - gate(0, i)) * s.Activate(1, sum) + gate(0, i) * h.At(i);
  })};
}

// The gates are input, output, forget and candidate.
Tensors LstmStep(const Step& s, const Optional& peepholes, bool input_forget) {
  const Tensor& c = s.state[1];
  const Tensor gates = s.Recur(s.state[0], 0, 4);
  const auto gate = [&](int g, const Tensor& seen, const Indices& i) {
    const Expr sum = s.Sum(g, s.Gate(gates, g, i), i);
    if (!peepholes) return s.Activate(0, sum);
    const Expr weight = peepholes->At({s.direction, s.hidden() * g + i[1]});
    return s.Activate(0, sum + Widen(weight) * seen.At(i));
  };
  const Tensor cell = s.b.Map("cell", c.shape, [&](const Indices& i) {
    const Expr input = gate(0, c, i);
    const Expr forget = input_forget ? 1 - input : gate(2, c, i);
    return forget * c.At(i) +
           input * s.Activate(1, s.Sum(3, s.Gate(gates, 3, i), i));
  });
  const Tensor h = s.b.Map("hidden", c.shape, [&](const Indices& i) {
    return gate(1, cell, i) * s.activations[2](cell.At(i));
  });
  return {h, cell};
}

absl::StatusOr<Tensors> Rnn(Builder& b, const Layer& layer) {
  return Run(b, layer, {1, {"tanh"}, RnnStep});
}

absl::StatusOr<Tensors> Gru(Builder& b, const Layer& layer,
                            bool linear_before_reset) {
  return Run(b, layer, {3, {"sigmoid", "tanh"}, [&](const Step& step) {
                          return GruStep(step, linear_before_reset);
                        }});
}

absl::StatusOr<Tensors> Lstm(Builder& b, const Layer& given,
                             const Optional& initial_c,
                             const Optional& peepholes, bool input_forget) {
  ABSL_RETURN_IF_ERROR(CheckRank(b, given.r, 3, 3));
  ABSL_RETURN_IF_ERROR(CheckOperand(b, given, peepholes,
                                    {given.r.shape[0], given.r.shape[2] * 3},
                                    "peepholes"));
  Layer layer = given;
  layer.initial.push_back(initial_c);
  return Run(b, layer, {4, {"sigmoid", "tanh", "tanh"}, [&](const Step& step) {
                          return LstmStep(step, peepholes, input_forget);
                        }});
}

// Puts the parameters of a Layer around those that `run` has of its own.
template <typename... Extra>
auto Layered(absl::StatusOr<Tensors> (*run)(Builder&, const Layer&, Extra...)) {
  return [run](Builder& b, const Tensor& x, const Tensor& w, const Tensor& r,
               const Optional& bias, const Optional& lengths,
               const Optional& initial, Extra... extra,
               const std::string& direction, bool batch_first,
               const Strings& activations, const std::vector<double>& alphas,
               const std::vector<double>& betas, std::optional<double> clip) {
    return run(b,
               {x,
                w,
                r,
                bias,
                lengths,
                {initial},
                direction,
                batch_first,
                activations,
                alphas,
                betas,
                clip},
               extra...);
  };
}

}  // namespace

#define KILN_LAYER_PARAMETERS(extra)                                         \
  "x, w, r, b = none, sequence_lens = none, initial_h = none, " extra        \
  "direction = \"forward\", layout = 0, activations = [], activation_alpha " \
  "= [], activation_beta = [], clip = none"

std::vector<OpDef> RecurrentOps() {
  return {
      Define("rnn", KILN_LAYER_PARAMETERS(""),
             "ONNX's RNN over `x: [time, batch, inputs]`: every hidden state, "
             "and the last.",
             Layered(Rnn)),
      Define("gru", KILN_LAYER_PARAMETERS("linear_before_reset = false, "),
             "ONNX's GRU: every hidden state, and the last.", Layered(Gru)),
      Define("lstm",
             KILN_LAYER_PARAMETERS(
                 "initial_c = none, p = none, input_forget = false, "),
             "ONNX's LSTM: every hidden state, the last, and the last cell.",
             Layered(Lstm)),
  };
}

}  // namespace kiln
