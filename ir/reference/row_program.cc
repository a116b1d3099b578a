#include "ir/reference/row_program.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"

namespace kiln::reference {
namespace {

// Whether the result of `op` fits its type whenever the operands do.
bool KeepsType(Op op) {
  return op == Op::kMin || op == Op::kMax || op == Op::kEq || op == Op::kLt ||
         op == Op::kLe || op == Op::kAnd || op == Op::kOr || op == Op::kXor;
}

// Whether a cast leaves every cell as it is.
bool IsWidening(DType from, DType to) {
  return IsFloat(from) == IsFloat(to) && ByteSize(from) < ByteSize(to) &&
         !(IsSigned(from) && IsUnsigned(to));
}

}  // namespace

Expr OffsetIn(const Array& array, const std::vector<Expr>& indices) {
  Expr offset = Index(0);
  for (size_t i = 0; i < indices.size(); ++i) {
    offset = offset * array.shape()[i] + indices[i];
  }
  return offset;
}

RowProgram::RowProgram(const Tensors& tensors, int64_t capacity, bool wide)
    : tensors_(tensors), capacity_(capacity), wide_(wide) {}

Cell* RowProgram::Bind(Expr leaf, bool is_row, int level) {
  return (compiled_[leaf] = NewRegister(is_row, level)).cells;
}

RowProgram::Register RowProgram::Compile(Expr e) {
  if (auto it = compiled_.find(e); it != compiled_.end()) return it->second;
  const Register result = CompileNode(e);
  compiled_.emplace(e, result);
  return result;
}

RowProgram::Address RowProgram::CompileAddress(
    const Array& array, const std::vector<Expr>& indices) {
  Expr offset = OffsetIn(array, indices);
  if (offset.bounds().min < 0 || offset.bounds().max >= array.size()) {
    offset = Min(Max(offset, 0), array.size() - 1);
  }
  const Linear whole = ToLinear(offset);
  Linear common = {.terms = {}, .constant = whole.constant};
  Linear varying;
  for (const Term& term : whole.terms) {
    (Compile(term.atom).is_row ? varying : common).terms.push_back(term);
  }
  return {CompileSum(common), CompileSum(varying)};
}

void RowProgram::Run(int from_level, int64_t lanes) const {
  for (size_t level = from_level; level < levels_.size(); ++level) {
    for (const auto& [compute, result] : levels_[level]) {
      compute(result.cells, result.is_row ? lanes : 1);
    }
  }
}

RowProgram::Register RowProgram::NewRegister(bool is_row, int level) {
  storage_.emplace_back(is_row ? capacity_ : 1, Cell{.integer = 0});
  return {storage_.back().data(), is_row, level};
}

RowProgram::Register RowProgram::Emit(const std::vector<Register>& operands,
                                      Compute compute) {
  bool is_row = false;
  int level = 0;
  for (const Register& operand : operands) {
    is_row |= operand.is_row;
    level = std::max(level, operand.level);
  }
  if (level >= std::ssize(levels_)) levels_.resize(level + 1);
  levels_[level].push_back({std::move(compute), NewRegister(is_row, level)});
  return levels_[level].back().result;
}

RowProgram::Register RowProgram::AsRow(Register value) {
  if (value.is_row) return value;
  auto [it, is_new] = broadcasts_.try_emplace(value.cells);
  if (is_new) {
    // It fills every lane, since it may outlive a short row.
    it->second = Emit({value, {.is_row = true}},
                      [cell = value.cells, n = capacity_](Cell* out, int64_t) {
                        std::fill_n(out, n, *cell);
                      });
  }
  return it->second;
}

std::vector<RowProgram::Register> RowProgram::CompileAlike(
    const std::vector<Expr>& exprs) {
  std::vector<Register> values;
  values.reserve(exprs.size());
  for (Expr e : exprs) values.push_back(Compile(e));
  if (std::ranges::any_of(values, &Register::is_row)) {
    for (Register& value : values) value = AsRow(value);
  }
  return values;
}

RowProgram::Register RowProgram::CompileNode(Expr e) {
  switch (e.op()) {
    case Op::kConstant: {
      const Register result = NewRegister(false, 0);
      *result.cells = IsFloat(e.type()) ? Cell{.real = e.real()}
                                        : Cell{.integer = e.integer()};
      return result;
    }
    case Op::kVar:
    case Op::kSize:
    case Op::kLocal:
      LOG(FATAL) << ToString(e) << " has no value";
    case Op::kSum:
      return CompileSum(ToLinear(e));
    case Op::kRead:
      return CompileRead(e);
    case Op::kCheckedIndex: {
      const std::vector<Register> in = CompileAlike(e.args());
      return Emit(in, [in](Cell* out, int64_t n) {
        for (int64_t i = 0; i < n; ++i) {
          const int64_t extent = in[1].cells[i].integer;
          int64_t index = in[0].cells[i].integer;
          if (index < 0) index += extent;
          out[i].integer = index >= 0 && index < extent ? index : 0;
        }
      });
    }
    case Op::kSelect: {
      const std::vector<Register> in = CompileAlike(e.args());
      return Emit(in, [c = in[0].cells, a = in[1].cells, b = in[2].cells](
                          Cell* out, int64_t n) {
        for (int64_t i = 0; i < n; ++i)
          out[i] = c[i].integer != 0 ? a[i] : b[i];
      });
    }
    case Op::kCast:
    case Op::kBitcast: {
      const Register in = Compile(e.arg(0));
      const DType from = e.arg(0).type();
      if (IsWidening(from, e.type())) return in;
      return Emit({in}, [convert = e.Is(Op::kCast) ? CastRow : BitcastRow, from,
                         to = e.type(), in](Cell* out, int64_t n) {
        convert(from, to, in.cells, out, n);
      });
    }
    default:
      return CompileArithmetic(e);
  }
}

RowProgram::Register RowProgram::CompileSum(const Linear& sum) {
  std::vector<Register> operands;
  std::vector<std::pair<const Cell*, int64_t>> common;
  std::vector<std::pair<const Cell*, int64_t>> varying;
  for (const Term& term : sum.terms) {
    const Register& atom = operands.emplace_back(Compile(term.atom));
    (atom.is_row ? varying : common).emplace_back(atom.cells, term.coefficient);
  }
  return Emit(operands,
              [common, varying, constant = sum.constant](Cell* out, int64_t n) {
                int64_t start = constant;
                for (const auto& [cell, factor] : common)
                  start += cell->integer * factor;
                std::fill_n(out, n, Cell{.integer = start});
                for (const auto& [row, factor] : varying) {
                  AddScaled(DType::kIndex, row, {.integer = factor}, out, n);
                }
              });
}

RowProgram::Register RowProgram::CompileRead(Expr read) {
  const Array& array = tensors_.at(read.name());
  if (array.size() == 0) return NewRegister(false, 0);
  const Address at = CompileAddress(array, read.args());
  return Emit({at.base, at.offsets}, [&array, at](Cell* out, int64_t n) {
    LoadRow(array, at.base.cells->integer, at.offsets.cells, out, n);
  });
}

RowProgram::Register RowProgram::CompileArithmetic(Expr e) {
  const std::vector<Register> in = CompileAlike(e.args());
  const Op op = e.op();
  const DType type = e.arg(0).type();
  const bool narrow =
      !KeepsType(op) && ByteSize(type) < 8 && !(wide_ && IsFloat(type));
  return Emit(in, [in, op, type, narrow](Cell* out, int64_t n) {
    if (op == Op::kFma) {
      std::copy_n(in[2].cells, n, out);
      AddProducts(type, in[0].cells, in[1].cells, out, n);
    } else {
      ApplyRow(op, type, in.front().cells, in.back().cells, out, n);
    }
    if (narrow) NarrowRow(type, out, n);
  });
}

}  // namespace kiln::reference
