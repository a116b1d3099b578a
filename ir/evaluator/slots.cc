#include "ir/evaluator/slots.h"

#include <algorithm>
#include <bit>

namespace kiln::evaluator {

Slots::Slots(const Routine& routine, int width)
    : width_(width),
      bits_(int64_t{routine.slots} * width),
      undefined_(routine.slots) {
  for (const auto& [slot, bits] : routine.constants) Fill(slot, 1, {bits});
}

void Slots::Fill(int slot, int64_t count, LaneValue value) {
  std::fill_n(row(slot), count * width_, value.bits);
  std::fill_n(undefined_.begin() + slot, count,
              value.defined ? 0 : ~Threads{0});
}

Threads Slots::NonZero(int slot) const {
  Threads threads = 0;
  for (int t = 0; t < width_; ++t) {
    threads |= Threads{row(slot)[t] != 0 ? 1U : 0U} << t;
  }
  return threads;
}

Threads Slots::UndefinedResults(Expr e, int a, int b, int c) const {
  const Threads in_a = undefined_[a];
  const Threads in_b = undefined_[b];
  const Threads in_c = undefined_[c];
  if (e.Is(Op::kSelect)) {
    const Threads taken = NonZero(a);
    return in_a | (in_b & taken) | (in_c & ~taken);
  }
  // One defined operand can settle these whatever the other holds.
  if (e.Is(Op::kAnd) || (e.Is(Op::kMul) && !IsFloat(e.type()))) {
    return (in_a & (in_b | NonZero(b))) | (in_b & NonZero(a));
  }
  if (e.Is(Op::kOr) && e.type() == DType::kBool) {
    return (in_a & (in_b | ~NonZero(b))) | (in_b & ~NonZero(a));
  }
  return in_a | in_b | in_c;
}

void Slots::Apply(const Command& command) {
  const Expr e = command.expr;
  const int a = command.operands[0];
  const int b = command.operands[1];
  const int c = command.operands[2];
  command.operation({e.arg(0).type(), e.type(),
                     static_cast<size_t>(command.lanes) * width_,
                     row(command.result), row(a), row(b), row(c)});
  for (int l = 0; l < command.lanes; ++l) {
    const bool clean =
        (undefined_[a + l] | undefined_[b + l] | undefined_[c + l]) == 0;
    undefined_[command.result + l] =
        clean ? 0 : UndefinedResults(e, a + l, b + l, c + l);
  }
}

void Slots::Sum(const Command& command) {
  const int width = width_;
  uint64_t* const sum = row(command.result);
  std::fill_n(sum, width, command.expr.integer());
  Threads undefined = 0;
  for (size_t i = 0; i < command.operands.size(); ++i) {
    const uint64_t coefficient = command.expr.integers()[i];
    const uint64_t* const term = row(command.operands[i]);
    for (int t = 0; t < width; ++t) sum[t] += coefficient * term[t];
    undefined |= undefined_[command.operands[i]];
  }
  undefined_[command.result] = undefined;
}

void Slots::Ramp(const Command& command) {
  const int base = command.operands[0];
  const int stride = command.operands[1];
  for (int l = 0; l < command.lanes; ++l) {
    for (int t = 0; t < width_; ++t) {
      row(command.result + l)[t] = row(base)[t] + l * row(stride)[t];
    }
    undefined_[command.result + l] = undefined_[base] | undefined_[stride];
  }
}

void Slots::Dot(const Command& command) {
  const int depth = command.expr.arg(1).lanes() / command.lanes;
  const bool pairs_fit = command.expr.integer() != 0;
  for (int l = 0; l < command.lanes; ++l) {
    for (int t = 0; t < width_; ++t) {
      LaneValue sum = Get(command.operands[0] + l, t);
      int64_t pair = 0;
      for (int k = 0; k < depth; ++k) {
        const LaneValue a = Get(command.operands[1] + l * depth + k, t);
        const LaneValue b = Get(command.operands[2] + l * depth + k, t);
        const bool zero =
            (a.defined && a.bits == 0) || (b.defined && b.bits == 0);
        sum.defined &= zero || (a.defined && b.defined);
        sum.bits += a.bits * b.bits;
        // A target may saturate here, so a broken promise spoils the sum.
        pair = (k % 2 == 0 ? 0 : pair) + static_cast<int64_t>(a.bits * b.bits);
        if (pairs_fit && k % 2 == 1) {
          sum.defined &= pair == static_cast<int16_t>(pair);
        }
      }
      sum.bits = WrapToType(DType::kI32, static_cast<int64_t>(sum.bits));
      Set(command.result + l, t, sum);
    }
  }
}

void Slots::Move(const Command& command) {
  for (int l = 0; l < command.lanes; ++l) {
    const int source = command.operands[l];
    if (width_ == 1) {  // not worth a call of memmove
      bits_[command.result + l] = bits_[source];
    } else {
      std::copy_n(row(source), width_, row(command.result + l));
    }
    undefined_[command.result + l] = undefined_[source];
  }
}

void Slots::Keep(const Command& command, Threads threads) {
  const int source = command.operands[0];
  if (std::countr_one(threads) == width_) {
    std::copy_n(row(source), command.lanes * width_, row(command.result));
    std::copy_n(&undefined_[source], command.lanes,
                &undefined_[command.result]);
    return;
  }
  for (; threads != 0; threads &= threads - 1) {
    const int t = std::countr_zero(threads);
    for (int l = 0; l < command.lanes; ++l) {
      Set(command.result + l, t, Get(source + l, t));
    }
  }
}

Threads Slots::CheckIndex(const Command& command) {
  const Expr e = command.expr;
  const int extent_step = e.arg(1).lanes() > 1 ? 1 : 0;
  Threads bad = 0;
  for (int l = 0; l < command.lanes; ++l) {
    for (int t = 0; t < width_; ++t) {
      const int64_t extent = Integer(command.operands[1] + l * extent_step, t);
      LaneValue index = Get(command.operands[0] + l, t);
      if (IsSigned(e.arg(0).type()) && static_cast<int64_t>(index.bits) < 0) {
        index.bits += extent;
      }
      if (index.bits >= static_cast<uint64_t>(extent)) {
        index.bits = 0;
        bad |= Threads{1} << t;
      }
      Set(command.result + l, t, index);
    }
  }
  return bad;
}

}  // namespace kiln::evaluator
