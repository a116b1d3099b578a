#ifndef KILN_IR_GRAPH_H_
#define KILN_IR_GRAPH_H_

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "ir/array.h"
#include "ir/expr.h"
#include "ir/stage.h"
#include "ir/task.h"

namespace kiln {

struct Node;

struct ConstantNode {
  std::string result;
  Array values;
};

// result[axes] = source[indices]: a reshape, transpose, slice or broadcast. It
// has no computation; its readers read `source` instead.
struct ViewNode {
  std::string result;
  std::vector<Expr> axes;
  Tensor source;
  std::vector<Expr> indices;  // they read no tensor

  // Whether it keeps every element at its row-major offset.
  bool IsReshape() const;
};

// An op that has shapes and a layout but no computation until it is legalized.
struct SymbolicNode {
  std::string op;
  std::vector<Tensor> inputs;
  std::vector<Tensor> results;
  std::map<std::string, std::vector<int64_t>> attributes;
};

// A call of `int symbol(void* const* buffers)`: inputs, then results.
struct ExternNode {
  std::string symbol;
  std::string cuda_symbol;  // may be empty
  std::vector<Tensor> inputs;
  std::vector<Tensor> results;
  // The same computation as a graph, if known. It reads `inputs` and defines
  // `results`, by those names.
  std::vector<Node> body;
};

// A recurrence: runs `body` for each value of `var`, in order. The body may use
// `var` in indices and read any tensor defined before the loop.
struct LoopNode {
  struct Carry {
    Tensor current;       // what the body reads
    std::string initial;  // from outside: `current` in the first turn
    std::string next;     // from the body: `current` in the next turn
    std::string result;   // `current` after the last turn
  };
  struct Stack {
    std::string element;  // from the body
    Tensor result;        // the elements of all turns, along a new first axis
  };

  Expr var;  // its name is unique in the function; its limit counts the turns
  std::vector<Carry> carries;
  std::vector<Stack> stacks;
  std::vector<Node> body;
};

struct Node {
  // Tasks exist only after fusion, which leaves no Stage and no SymbolicNode,
  // and of views only reshapes.
  std::variant<ConstantNode, Stage, ViewNode, SymbolicNode, ExternNode,
               LoopNode, Task>
      op;
  // The start of a diagnostic about it, such as "mlp.kiln:7:9".
  std::string where = {};

  // The tensors that it defines and the names of those that it reads, each
  // once, as the graph around it calls them.
  std::vector<Tensor> results() const;
  std::vector<std::string> operands() const;
};

struct Argument {
  std::string name;  // as the source spelt it
  Tensor tensor;
};

// An `inout`: on return, inputs[input] holds `tensor`.
struct Update {
  int input = 0;
  std::string tensor;
};

// A graph with a signature. Tensor names are unique, in nested bodies too, and
// match [A-Za-z_][A-Za-z0-9_]*, as do the names of variables and sizes: they
// are what schedules call things.
struct Function {
  std::string name;         // as the source spelt it
  std::vector<Expr> sizes;  // the kSize nodes that a caller passes
  std::vector<Argument> inputs;
  // Any tensor may be an output, an input or a constant too, and more than
  // once.
  std::vector<Argument> outputs;
  std::vector<Update> updates;
  std::vector<Node> nodes;  // producers first
  std::string where = {};
};

std::string ToString(const Function& function);

}  // namespace kiln

#endif  // KILN_IR_GRAPH_H_
