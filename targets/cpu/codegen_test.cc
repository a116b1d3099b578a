// Generated code against the loop evaluator, on every machine that can be run.

#include "targets/cpu/codegen.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "ir/evaluator/evaluator.h"
#include "ir/index.h"
#include "ir/loops.h"
#include "ir/reference/random_inputs.h"
#include "runtime/kiln_abi.h"
#include "targets/cpu/jit.h"
#include "targets/cpu/machine.h"
#include "targets/cpu/testing/run.h"

namespace kiln::cpu {
namespace {

using enum DType;
using Role = KernelArgument::Role;

constexpr DType kTypes[] = {kBool, kI8,  kI16, kI32,  kI64, kU8, kU16,
                            kU32,  kU64, kF16, kBF16, kF32, kF64};

const Machine& Named(std::string_view name) { return **ParseMachine(name); }

Access At(const std::string& buffer, DType type, Expr index, int lanes = 1) {
  return {.buffer = buffer, .type = type, .lanes = lanes, .index = index};
}

// A kernel under construction, with its arguments' values.
class Case {
 public:
  std::string Add(Array values, Role role = Role::kInput,
                  std::string label = "") {
    const std::string name = absl::StrCat("b", kernel_.arguments.size());
    kernel_.arguments.push_back(
        {{name, values.type(), values.size()}, role, values});
    if (role == Role::kInput || role == Role::kOutput) {
      buffers_.push_back(std::move(values));
      labels_.push_back(std::move(label));
    }
    return name;
  }

  void Append(Stmt stmt) { body_.push_back(std::move(stmt)); }

  // A new output that holds `value` for each `turn`.
  void Emit(Expr turn, Expr value) {
    const std::string out =
        Add(Array(value.type(), {Bound(turn.arg(0)) * value.lanes()}),
            Role::kOutput, ToString(value));
    Append(For(turn, turn.arg(0), LoopKind::kSerial,
               Store(At(out, value.type(), turn * value.lanes(), value.lanes()),
                     value)));
  }

  Program Build(int slots = 1) const {
    Kernel kernel = kernel_;
    kernel.body = Block(body_);
    return ProgramOf(std::move(kernel), slots);
  }

  void Check(int status = KILN_OK,
             const kiln_context* context = nullptr) const {
    const Program program = Build(context != nullptr ? 3 : 1);
    const std::vector<Array> expected = Fresh();
    const absl::Status evaluated =
        EvaluateProgram(program, {expected, static_cast<int>(expected.size())});
    ASSERT_EQ(evaluated.code(), status == KILN_OK
                                    ? absl::StatusCode::kOk
                                    : absl::StatusCode::kOutOfRange)
        << evaluated;
    for (const Machine* machine : TestableMachines()) {
      SCOPED_TRACE(machine->name);
      const std::vector<Array> found = Fresh();
      const auto result = CompileAndRun(program, *machine, found, {}, context);
      ASSERT_TRUE(result.ok()) << result.status();
      EXPECT_EQ(*result, status);
      for (size_t i = 0; i < found.size(); ++i) {
        Compare(found[i], expected[i], labels_[i]);
      }
    }
  }

 private:
  std::vector<Array> Fresh() const {
    std::vector<Array> copies;
    for (const Array& buffer : buffers_) copies.push_back(buffer.Clone());
    return copies;
  }

  static void Compare(const Array& a, const Array& b,
                      const std::string& label) {
    for (int64_t i = 0; i < a.size(); ++i) {
      if (!IsFloat(a.type())) {
        ASSERT_EQ(a.Integer(i), b.Integer(i)) << label << " at " << i;
      } else if (!std::isnan(a.Real(i)) || !std::isnan(b.Real(i))) {
        ASSERT_EQ(a.Real(i), b.Real(i)) << label << " at " << i;
      }
    }
  }

  Kernel kernel_;
  std::vector<Stmt> body_;
  std::vector<Array> buffers_;
  std::vector<std::string> labels_;
};

constexpr int kEdges = 32;

// kEdges values that matter to some op, `repeats` times each, over and over.
Array Edges(DType type, int repeats, int64_t size) {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  constexpr int64_t kMin = std::numeric_limits<int64_t>::min();
  constexpr double kReals[kEdges] = {
      0,        -0.0,   1,       -1,     0.5,    -2.5,    3.5,
      7.25,     127.9,  -128.9,  255.5,  256,    -32769,  65519.9,
      65520,    0x1p31, -0x1p31, 0x1p32, 0x1p63, -0x1p64, 3e38,
      1e300,    6e-8,   0x1p-25, 1e-5,   1e-40,  5e-324,  0x1.0020000001p0,
      0x1.01p0, kInf,   -kInf,   NAN};
  constexpr int64_t kIntegers[kEdges] = {
      0,          1,         -1,   2,     -2,       3,         -7,
      7,          8,         15,   16,    31,       32,        63,
      64,         100,       127,  -128,  255,      32767,     -32768,
      65535,      2049,      257,  65520, 16777217, INT32_MAX, INT32_MIN,
      UINT32_MAX, 1LL << 40, kMin, ~kMin};
  const Array values(type, {size});
  for (int64_t i = 0; i < size; ++i) {
    const int64_t edge = i / repeats % kEdges;
    if (IsFloat(type)) {
      values.SetReal(i, kReals[edge]);
    } else {
      values.SetInteger(i, kIntegers[edge]);
    }
  }
  return values;
}

std::vector<Op> OpsFor(DType type) {
  using enum Op;
  std::vector<Op> ops = {kMin, kMax, kEq, kLt, kLe};
  if (!IsFloat(type)) ops.insert(ops.end(), {kAnd, kOr, kXor, kNot});
  if (type == kBool) return ops;
  ops.insert(ops.end(), {kAdd, kSub, kMul, kDiv, kRem, kMod, kNeg, kAbs});
  if (IsFloat(type)) {
    ops.insert(ops.end(), {kSqrt, kFloor, kCeil, kRound, kTrunc});
  } else {
    ops.insert(ops.end(), {kFloorDiv, kShl, kShr});
  }
  return ops;
}

TEST(Codegen, OpsHoldAtTheirEdges) {
  constexpr int kPairs = kEdges * kEdges;
  for (const DType type : kTypes) {
    if (IsHalf(type)) continue;
    SCOPED_TRACE(Name(type));
    Case c;
    const std::string a = c.Add(Edges(type, 1, kPairs));
    const std::string b = c.Add(Edges(type, kEdges, kPairs));
    for (const int lanes : {1, 4}) {
      const Expr i = Var("i", Index(kPairs / lanes));
      const Expr x = Load(At(a, type, i * lanes, lanes));
      const Expr y = Load(At(b, type, i * lanes, lanes));
      for (const Op op : OpsFor(type)) {
        const bool unary = op == Op::kNot || op == Op::kNeg || op == Op::kAbs ||
                           op >= Op::kSqrt;
        c.Emit(i, unary ? Apply(op, {x}) : Apply(op, {x, y}));
      }
      c.Emit(i, Select(Lt(x, y), Max(1, x), Min(y, 1)));
    }
    c.Check();
  }
}

TEST(Codegen, CastsRoundAndSaturate) {
  for (const int lanes : {1, 8}) {
    Case c;
    const Expr i = Var("i", Index(kEdges / lanes));
    for (const DType from : kTypes) {
      const Expr x =
          Load(At(c.Add(Edges(from, 1, kEdges)), from, i * lanes, lanes));
      for (const DType to : kTypes) c.Emit(i, Cast(to, x));
      if (from != kF32) continue;
      const Expr rounded = Apply(Op::kRound, {x});
      c.Emit(i, Cast(kI8, Min(Max(rounded + 3, -128), 127)));
      c.Emit(i, Cast(kU8, Min(Max(rounded, 0), 255)));
      c.Emit(i, Cast(kU8, Min(Max(rounded, -9), 250) + 10));
    }
    c.Check();
  }
}

TEST(Codegen, EveryHalfSurvivesARoundTrip) {
  Array bits(kU16, {65536});
  for (int i = 0; i < bits.size(); ++i) bits.SetInteger(i, i);
  Case c;
  const Expr i = Var("i", Index(bits.size() / 8));
  const Expr x = Load(At(c.Add(bits), kU16, i * 8, 8));
  for (const DType half : {kF16, kBF16}) {
    // A factor that makes many ties.
    c.Emit(i, Cast(half, Cast(kF32, Bitcast(half, x)) * 0.75));
  }
  c.Check();
}

TEST(Codegen, IndicesDivideAndCompare) {
  Case c;
  const Expr i = Var("i", Index(40));
  for (const int lanes : {1, 5}) {
    for (const int64_t scale : {int64_t{1}, int64_t{1} << 33}) {
      for (const int64_t offset : {0, -21}) {
        const Expr x = Ramp(i * scale + offset, Index(3), lanes);
        for (const Expr y : {Index(8), Index(7), i, i + 1, 5 - i}) {
          c.Emit(i, Cast(kI64, FloorDiv(x, y) * 1000 + Mod(x, y)));
        }
        c.Emit(i, Cast(kF32, Select(Lt(x, i + 4), Min(x, 9), Max(x * 2, 30))));
      }
    }
  }
  c.Check();
}

// Each access ends with its buffer, so one that is too wide traps.
void AddAccesses(Case& c, DType type, int stride, int active) {
  constexpr int kLanes = 8;
  const Expr i = Var("i", Index(3));
  const int64_t extent = (active - 1) * std::abs(stride) + 1;
  const std::string in = c.Add(RandomArray(type, {extent + 2}));
  const Expr lane = Ramp(Index(0), Index(1), kLanes);
  for (const Expr mask : {Bool(true), Lt(0, i), Lt(lane, i * 5)}) {
    Access access = At(in, type, i + (stride < 0 ? extent - 1 : 0), kLanes);
    access.stride = Index(stride);
    access.mask = mask;
    access.active = active;
    const Expr loaded = Load(access);
    c.Emit(i, loaded);
    if (stride == 0) continue;
    access.buffer = c.Add(RandomArray(type, {extent + 2}, 2), Role::kOutput,
                          "store " + ToString(loaded));
    c.Append(For(i, Index(3), LoopKind::kSerial, Store(access, loaded)));
  }
}

TEST(Codegen, AccessesTouchOnlyTheirLanes) {
  for (const DType type : {kF32, kU8}) {
    Case c;
    for (const int stride : {1, -1, 0, 2, -3, 9}) {
      for (const int active : {8, 7, 1}) AddAccesses(c, type, stride, active);
    }
    c.Check();
  }
}

TEST(Codegen, MaskedLanesMayLieOutsideTheBuffer) {
  Case c;
  const Expr i = Var("i", Index(4));
  for (const DType type : {kF32, kBool, kF16, kI64}) {
    Access access = At(c.Add(RandomArray(type, {19})), type, i * 8 - 3, 8);
    for (const Expr stride : {Index(1), i + 1}) {
      const Expr at = Ramp(access.index, stride, 8);
      access.stride = stride;
      access.mask = And(Le(0, at), Lt(at, 19));
      c.Emit(i, Load(access));
    }
  }
  c.Check();
}

TEST(Codegen, ShufflesTakeAnySources) {
  Case c;
  const Expr i = Var("i", Index(2));
  for (const DType type : {kF32, kU8}) {
    const std::string in = c.Add(RandomArray(type, {40}));
    const auto part = [&](int first, int lanes) {
      return Load(At(in, type, i + first, lanes));
    };
    c.Emit(i, Concat({part(9, 1), part(3, 1), part(20, 2)}));
    c.Emit(i, Concat({part(0, 8), part(20, 8), part(9, 8)}));
    c.Emit(i, Shuffle({part(0, 8), part(30, 1), part(9, 3), part(20, 4)},
                      {15, -1, 8, 0, 10, 8, 7, -1, 12}));
    c.Emit(i, Shuffle({part(1, 4)}, {0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3}));
    c.Emit(i, Shuffle({part(1, 4), part(8, 2)}, {5}));
    c.Emit(i, Shuffle({part(1, 4)}, {-1}));
  }
  c.Check();
}

TEST(Codegen, DotProductsAreExact) {
  Case c;
  const Expr i = Var("i", Index(16));
  for (const int lanes : {1, 8, 13}) {
    const Expr sum =
        Load(At(c.Add(RandomArray(kI32, {256})), kI32, i * lanes, lanes));
    const auto operand = [&](const Array& values, int group) {
      return Load(
          At(c.Add(values), values.type(), i * lanes * group, lanes * group));
    };
    for (const auto& [a, b] : {std::pair(kU8, kI8),
                               {kI8, kU8},
                               {kI8, kI8},
                               {kU8, kU8},
                               {kI16, kI16},
                               {kU8, kI16}}) {
      for (const int group : {2, 4}) {
        c.Emit(i, Dot(sum, operand(Edges(a, 1, 1024), group),
                      operand(Edges(b, 4, 1024), group), false));
      }
    }
    Array small = RandomArray(kI8, {1024});
    for (int k = 0; k < 1024; ++k) small.SetInteger(k, small.Integer(k) / 2);
    c.Emit(i,
           Dot(sum, operand(Edges(kU8, 1, 1024), 4), operand(small, 4), true));
  }
  c.Check();
}

TEST(Codegen, BadIndicesAreReportedAndReadNothingStray) {
  for (const int64_t last : {4, 5, -6}) {
    Case c;
    const Expr i = Var("i", Index(2));
    const std::string table = c.Add(RandomArray(kF32, {5}));
    const std::string ids =
        c.Add(Array::FromIntegers(kI32, {4}, {-1, -5, 0, last}));
    const auto checked = [&](int lanes) {
      return CheckedIndex(Load(At(ids, kI32, i * 2 + (2 - lanes), lanes)),
                          Index(5));
    };
    c.Emit(i, Load(At(table, kF32, checked(1))));
    c.Emit(i, Cast(kI32, checked(2)));
    c.Check(last == 4 ? KILN_OK : KILN_BAD_INDEX);
  }
}

// Two regions, inside a serial loop, whose scratch buffers share their bytes.
Case ParallelCase() {
  Case c;
  const Expr pass = Var("pass", Index(2));
  const Expr i = Var("i", Index(101));
  const std::string in = c.Add(RandomArray(kI32, {808}), Role::kConstant);
  const std::string middle = c.Add(Array(kI32, {808}), Role::kTemporary);
  const std::string out = c.Add(Array(kI32, {1616}), Role::kOutput);
  const Expr local = Local("t", kI32, 8);
  const auto through = [&](const std::string& name, Memory memory, Expr value,
                           const Access& to) {
    Access reversed = At(name, kI32, Index(7), 8);
    reversed.stride = Index(-1);
    return Allocate({name, kI32, 8, memory},
                    Block({Store(At(name, kI32, Index(0), 8), value),
                           Store(to, Load(reversed))}));
  };
  const Access row = At(middle, kI32, i * 8, 8);
  const Stmt first =
      Block({through("s", Memory::kScratch, Load(At(in, kI32, i * 8, 8)), row),
             through("u", Memory::kScratch, Load(row) + local, row)});
  const Stmt second = through("r", Memory::kRegister, Load(row) * 3,
                              At(out, kI32, pass * 808 + i * 8, 8));
  c.Append(For(pass, Index(2), LoopKind::kSerial,
               Let(local, Load(At(in, kI32, pass, 8)),
                   Block({For(i, Index(101), LoopKind::kParallel, first),
                          For(i, Index(101), LoopKind::kParallel, second)}))));
  return c;
}

TEST(Codegen, ParallelLoopsRunOnAnyContext) {
  ParallelCase().Check();
  ParallelCase().Check(KILN_OK, kiln_default_context());
  int most = 0;
  const kiln_context backwards = {
      8,
      [](void* user, int32_t count, void (*body)(void*, int32_t), void* job) {
        *static_cast<int*>(user) = std::max(*static_cast<int*>(user), count);
        while (count-- > 0) body(job, count);
      },
      &most};
  ParallelCase().Check(KILN_OK, &backwards);
  EXPECT_EQ(most, 3);
}

TEST(Codegen, OffsetsAreWiderThan32Bits) {
  Case c;
  const Expr i = Var("i", Index(2));
  const std::string in = c.Add(Array::FromIntegers(kU8, {2}, {7, 9}));
  Access far = At(in, kU8, i * (int64_t{1} << 32) - (int64_t{1} << 32) + 1);
  far.mask = Eq(i, 1);
  c.Emit(i, Load(far));
  c.Check();
}

// Copies the constant `value` to its one buffer.
Program Answer(int64_t value, int64_t elements = 1) {
  Array constant(kI32, {elements});
  constant.SetInteger(elements - 1, value);
  Program program = {.buffers = 1, .constants = {constant}};
  program.actions = {
      {Copy{{Address::Space::kConstant, 0, Index(4 * (elements - 1))},
            {Address::Space::kArgument, 0},
            Index(4)}}};
  return program;
}

// The status of calling `f`, and what it left in its first buffer.
std::pair<int, int32_t> Call(const Library& library, int64_t size = 0) {
  const auto twice = +[](void* const* buffers) {
    return static_cast<int>((*static_cast<int32_t*>(buffers[0]) *= 2) > 100);
  };
  const auto callee = +[](void* const* buffers, void*, void*, void** table) {
    *static_cast<int32_t*>(buffers[0]) = *static_cast<int32_t*>(table[0]);
    return reinterpret_cast<int (*)(void* const*)>(table[1])(buffers);
  };
  const auto loaded =
      LoadedObject::Load(GenerateCode(library).value(),
                         {{"twice", reinterpret_cast<void*>(twice)},
                          {"callee", reinterpret_cast<void*>(callee)}});
  int32_t result = 0;
  void* buffers[] = {&result, &size};
  const int status =
      loaded.value().Find("f").value()(buffers, nullptr, nullptr);
  return {status, result};
}

TEST(Codegen, ChoosesTheFastestVariantThatRuns) {
  const Machine& v3 = Named("x86-64-v3");
  const Machine& v4 = Named("x86-64-v4");
  Library library = {.functions = {{"f",
                                    {{&v3, Answer(3)},
                                     {&v4, Answer(4)},
                                     {&Named("x86-64-v2"), Answer(2)}}}}};
  EXPECT_EQ(Call(library).second, HostRuns(v4) ? 4 : HostRuns(v3) ? 3 : 2);

  Features features = v4.needs;
  for (const auto& [xcr0, variant] : {std::pair(0xe7, 4), {0x07, 3}, {0, 2}}) {
    features[kXcr0] = xcr0;
    library.assumed_features = features;
    // A copy of four bytes needs no vector instruction.
    EXPECT_EQ(Call(library), std::pair(0, variant));
  }
  library.assumed_features = Features{};
  EXPECT_EQ(Call(library).first, KILN_UNSUPPORTED_CPU);
}

TEST(Codegen, RepeatsExternsAndChecksSizes) {
  Program program = Answer(5);
  program.sizes = {Size("n", 9)};
  const ExternCall twice = {"twice", {{Address::Space::kArgument, 0}}};
  program.actions.push_back({Repeat{Var("t", program.sizes[0]), {{twice}}}});
  Library library = {.functions = {{"f", {{&HostMachine(), program}}}}};
  EXPECT_EQ(Call(library, 0), std::pair(0, 5));
  EXPECT_EQ(Call(library, 3), std::pair(0, 40));
  EXPECT_EQ(Call(library, 9), std::pair(int{KILN_EXTERN_FAILED}, 160));
  EXPECT_EQ(Call(library, 10), std::pair(int{KILN_BAD_RUNTIME_SIZE}, 0));
  EXPECT_EQ(Call(library, -1), std::pair(int{KILN_BAD_RUNTIME_SIZE}, 0));

  const auto missing = LoadedObject::Load(*GenerateCode(library))->Find("f");
  EXPECT_TRUE(absl::StrContains(missing.status().message(), "twice"))
      << missing.status();
  library.functions.push_back(library.functions[0]);
  EXPECT_EQ(GenerateCode(library).status().message(),
            "the symbol `f` is defined twice");
}

TEST(Codegen, ForwardsWithATable) {
  const Array seven = Array::FromIntegers(kI32, {}, {7});
  EXPECT_EQ(Call({.forwarders = {{"f", "callee", {seven, "twice"}}}}),
            std::pair(0, 14));
}

TEST(Codegen, StoresEqualConstantsOnce) {
  constexpr int64_t kElements = 1 << 20;
  const Library library = {
      .functions = {{"g", {{&HostMachine(), Answer(1, kElements)}}},
                    {"f",
                     {{&Named("x86-64-v2"), Answer(6, kElements)},
                      {&Named("x86-64-v3"), Answer(6, kElements)}}}}};
  const std::string object = *GenerateCode(library);
  EXPECT_LT(object.size(), 2 * 4 * kElements + 8192);
  EXPECT_TRUE(object == *GenerateCode(library));
  EXPECT_EQ(Call(library), std::pair(0, 6));
}

// A register tile of `rows` by two vectors.
std::string TileAssembly(const Machine& machine, DType a_type, DType b_type,
                         int rows) {
  const int lanes = machine.vector_bytes / 4;
  const int group = 4 / ByteSize(a_type);
  const DType type = group == 1 ? kF32 : kI32;
  Case c;
  const std::string a = c.Add(Array(a_type, {rows * 256 * group}));
  const std::string b = c.Add(Array(b_type, {512 * lanes * group}));
  const std::string out = c.Add(Array(type, {2 * rows * lanes}), Role::kOutput);
  const Expr k = Var("k", Index(256));
  std::vector<int64_t> repeated(static_cast<size_t>(lanes) * group);
  for (size_t i = 0; i < repeated.size(); ++i) repeated[i] = i % group;
  std::vector<Stmt> start;
  std::vector<Stmt> step;
  std::vector<Stmt> end;
  for (int i = 0; i < 2 * rows; ++i) {
    const Access sum = At("sum", type, Index(i * lanes), lanes);
    const Expr x = Shuffle(
        {Load(At(a, a_type, (k + i / 2 * 256) * group, group))}, repeated);
    const Expr y =
        Load(At(b, b_type, (k * 2 + i % 2) * lanes * group, lanes * group));
    start.push_back(Store(sum, Constant(type, 0)));
    step.push_back(Store(
        sum, group == 1 ? Load(sum) + x * y : Dot(Load(sum), x, y, true)));
    end.push_back(Store(At(out, type, Index(i * lanes), lanes), Load(sum)));
  }
  c.Append(Allocate(
      {"sum", type, 2 * rows * lanes, Memory::kRegister},
      Block({Block(start), For(k, Index(256), LoopKind::kSerial, Block(step)),
             Block(end)})));
  return *GenerateCode({.architecture = machine.architecture,
                        .functions = {{"f", {{&machine, c.Build()}}}}},
                       CodeFormat::kAssembly);
}

TEST(Codegen, TilesStayInRegistersAndUseTheMachinesInstructions) {
  const struct {
    const char* machine;
    DType a, b;
    int rows;
    std::string_view instruction;
  } cases[] = {
      {"x86-64-v3", kF32, kF32, 6, "vfmadd231ps"},
      {"x86-64-v4", kF32, kF32, 14, "vfmadd231ps"},
      {"aarch64", kF32, kF32, 8, "fmla"},
      {"x86-64-v3", kU8, kI8, 4, "vpmaddubsw"},
      {"x86-64-v3", kI16, kI16, 4, "vpmaddwd"},
      {"x86-64-v3+vnni", kU8, kI8, 6, "vpdpbusd"},
      {"x86-64-v4+vnni", kU8, kI8, 12, "vpdpbusd"},
      {"aarch64+dotprod", kI8, kI8, 8, "sdot"},
  };
  for (const auto& c : cases) {
    const std::string text = TileAssembly(Named(c.machine), c.a, c.b, c.rows);
    int count = 0;
    for (size_t at = 0; (at = text.find(c.instruction, at)) != text.npos;
         ++at) {
      ++count;
    }
    EXPECT_EQ(count, 2 * c.rows) << text;
    EXPECT_FALSE(absl::StrContains(text, "Spill")) << text;
  }
}

}  // namespace
}  // namespace kiln::cpu
