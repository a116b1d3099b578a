#include "ir/evaluator/evaluator.h"

#include <numeric>
#include <string>
#include <vector>

#include "gtest/gtest.h"

namespace kiln {
namespace {

using Role = KernelArgument::Role;
constexpr DType kF32 = DType::kF32;
constexpr int kCount = 128;

Access At(const std::string& buffer, Expr index, int lanes = 1) {
  return {.buffer = buffer, .lanes = lanes, .index = index};
}
Expr X(Expr index) { return Load(At("x", index)); }
Expr Counter(const std::string& name, int64_t extent) {
  return Var(name, Index(extent));
}
Stmt Loop(Expr var, LoopKind kind, Stmt body) {
  return For(var, var.arg(0), kind, std::move(body));
}

// A kernel from x to y, each of kCount floats.
Kernel XToY(Stmt body) {
  return {{{{"x", kF32, kCount}, Role::kInput},
           {{"y", kF32, kCount}, Role::kOutput}},
          {},
          std::move(body)};
}

Array Iota() {
  std::vector<double> values(kCount);
  std::iota(values.begin(), values.end(), 0);
  return Array::FromReals(kF32, {kCount}, values);
}

class EvaluatorTest : public testing::Test {
 protected:
  // The fault in running `body` on x[i] = i, or "".
  std::string Fault(Stmt body) {
    return std::string(EvaluateKernel(XToY(std::move(body)),
                                      {{{"x", Iota()}, {"y", y}}}, instructions)
                           .message());
  }

  // Two blocks of 64 threads.
  Stmt Launch(Stmt body) const {
    return Loop(block, LoopKind::kBlockX,
                Loop(thread, LoopKind::kThreadX, std::move(body)));
  }
  static Stmt WithShared(const std::string& name, Stmt body) {
    return Allocate({name, kF32, 64, Memory::kShared}, std::move(body));
  }
  // Reverses a block's part of x through the shared buffer `name`.
  Stmt Reverse(const std::string& name, Stmt between) const {
    return WithShared(
        name, Block({Store(At(name, thread), X(own)), std::move(between),
                     Store(At("y", own), Load(At(name, 63 - thread)))}));
  }

  const Array y{kF32, {kCount}};
  const Expr i = Counter("i", kCount);
  const Expr block = Counter("block", 2);
  const Expr thread = Counter("thread", 64);
  const Expr own = 64 * block + thread;
  InstructionSet instructions;
};

TEST_F(EvaluatorTest, MasksStridesAndShuffles) {
  const Expr j = Counter("j", kCount / 4);
  Access evens = At("x", 8 * j, 4);
  evens.stride = Index(2);
  evens.mask = Lt(Ramp(8 * j, Index(2), 4), Index(126));
  ASSERT_EQ(Fault(Loop(j, LoopKind::kParallel,
                       Store(At("y", 4 * j, 4),
                             Shuffle({Load(evens)}, {3, -1, 1, 0}) + 1))),
            "");
  EXPECT_EQ(std::vector(y.data<float>() + 56, y.data<float>() + 68),
            (std::vector<float>{119, 1, 115, 113, 1, 1, 123, 121, 1, 1, 1, 1}));
}

TEST_F(EvaluatorTest, IntegerEdges) {
  const auto value = [&](Op op, int a, int b) {
    const Expr zero = Cast(DType::kI8, X(Index(0)));
    const Expr result = Cast(kF32, Apply(op, {zero + a, zero + b}));
    EXPECT_EQ(Fault(Loop(i, LoopKind::kSerial, Store(At("y", i), result))), "");
    return y.Real(0);
  };
  EXPECT_EQ(value(Op::kAdd, 127, 1), -128);
  EXPECT_EQ(value(Op::kDiv, -128, -1), -128);
  EXPECT_EQ(value(Op::kDiv, 7, 0), 0);
  EXPECT_EQ(value(Op::kFloorDiv, -7, 2), -4);
  EXPECT_EQ(value(Op::kMod, -7, 2), 1);
  EXPECT_EQ(value(Op::kRem, -7, 2), -1);
  EXPECT_EQ(value(Op::kShl, 1, 8), 0);
  EXPECT_EQ(value(Op::kShr, -5, -1), -1);
}

TEST_F(EvaluatorTest, StrayAccesses) {
  EXPECT_EQ(Fault(Loop(i, LoopKind::kSerial, Store(At("y", i), X(i + 1)))),
            "a read of x[128] is outside its 128 elements");
  EXPECT_EQ(Fault(Store(At("x", Index(3)), X(Index(0)))),
            "a write of x[3] changes read-only memory");
}

TEST_F(EvaluatorTest, UndefinedMemoryMattersOnlyIfItIsUsed) {
  const Expr junk = Load(At("t", Index(0)));
  const auto with_junk = [&](Stmt body) {
    return Fault(Allocate({"t", kF32, 1, Memory::kScratch},
                          Loop(i, LoopKind::kSerial, std::move(body))));
  };
  EXPECT_EQ(with_junk(Store(At("y", i), Select(Lt(X(i), 0), junk, X(i)))), "");
  EXPECT_EQ(with_junk(Store(At("y", i), Select(Lt(X(i), 5), X(i), junk))),
            "y[5] was never written, or depends on undefined memory");
  EXPECT_EQ(with_junk(If(Lt(junk, 0), Store(At("y", i), X(i)))),
            "a branch depends on undefined memory");
}

TEST_F(EvaluatorTest, BadIndexReadsElementZero) {
  const Expr index = CheckedIndex(Cast(DType::kI32, X(i)) - 2, Index(100));
  EXPECT_EQ(Fault(Loop(i, LoopKind::kSerial, Store(At("y", i), X(index)))),
            "an index read from the data is out of range");
  EXPECT_EQ(y.Real(1), 99);
  EXPECT_EQ(y.Real(102), 0);
}

TEST_F(EvaluatorTest, TurnsAndBlocksRace) {
  EXPECT_EQ(
      Fault(Loop(i, LoopKind::kParallel, Store(At("y", Mod(i, 100)), X(i)))),
      "a write of y[0] races with a write by an earlier turn or block");
  EXPECT_EQ(
      Fault(Launch(Block(
          {Store(At("y", own), X(own)), Barrier(),
           If(Eq(own, 64), Store(At("y", own), Load(At("y", thread))))}))),
      "a read of y[0] by thread 0 races with a write by an earlier turn "
      "or block");
}

TEST_F(EvaluatorTest, BarrierOrdersThreads) {
  ASSERT_EQ(Fault(Launch(Reverse("s", Barrier()))), "");
  EXPECT_EQ(y.Real(65), 126);
}

TEST_F(EvaluatorTest, DroppedBarrierAfterWrite) {
  EXPECT_EQ(Fault(Launch(Reverse("s", Block({})))),
            "a write of s[32] by thread 32 races with a read by thread 31");
}

TEST_F(EvaluatorTest, DroppedBarrierBeforeReuse) {
  const Stmt first = Reverse("s", Barrier());
  const Stmt second = Reverse("t", Barrier());
  EXPECT_EQ(Fault(Launch(Block({first, Barrier(), second}))), "");
  EXPECT_EQ(Fault(Launch(Block({first, second}))),
            "a read of s[31] by thread 32 races with a write by thread 31");
}

TEST_F(EvaluatorTest, BarriersThatSomeThreadsMiss) {
  EXPECT_EQ(Fault(Launch(Reverse("s", If(Lt(thread, 5), Barrier())))),
            "a divergent barrier: thread 5 does not reach it");
  EXPECT_EQ(Fault(Launch(If(Lt(thread, 32), Barrier()))),
            "deadlock: threads 0 and 32 do not reach the same barrier");
}

TEST_F(EvaluatorTest, WarpWideInstruction) {
  instructions["next"] = {.run =
                              [](Execution& warp) {
                                for (int t = 0; t < kWarpSize; ++t) {
                                  warp.SetResult(t, 0,
                                                 warp.Operand(0, t ^ 1, 0));
                                }
                              },
                          .warp_wide = true};
  const Stmt swap = Store(At("y", own), Call("next", kF32, 1, {X(own)}));
  ASSERT_EQ(Fault(Launch(swap)), "");
  EXPECT_EQ(y.Real(70), 71);
  EXPECT_EQ(Fault(Launch(If(Lt(thread, 40), swap))),
            "only 8 threads of a warp reach next");
}

TEST_F(EvaluatorTest, ProgramWithRepeatSizeAndCopy) {
  const Expr n = Size("n", kCount);
  const Expr j = Var("j", n);
  Kernel twice = XToY(Loop(j, LoopKind::kSerial, Store(At("y", j), X(j) * 2)));
  twice.sizes = {n};
  const Address argument{Address::Space::kArgument};
  Program program{.buffers = 1, .sizes = {n}, .kernels = {twice}};
  program.shared_bytes = 512;
  program.actions = {{Repeat{Counter("turn", 3),
                             {{KernelCall{"f/y", 0, {argument, {}}, {n}}},
                              {Copy{{}, argument, 4 * n}}}}}};
  const Array x = Array::FromReals(kF32, {3}, {1, 2, 3});
  ASSERT_EQ(EvaluateProgram(program, {{x}, 1, {3}}), absl::OkStatus());
  EXPECT_EQ(x.Real(2), 24);
  EXPECT_EQ(EvaluateProgram(program, {{x}, 1, {4}}).message(),
            "f/y: a read of x[3] is outside its 3 elements");
}

}  // namespace
}  // namespace kiln
