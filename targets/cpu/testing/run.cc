#include "targets/cpu/testing/run.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "ir/array.h"
#include "ir/index.h"
#include "ir/loops.h"
#include "ir/program.h"
#include "runtime/kiln_abi.h"
#include "targets/cpu/codegen.h"
#include "targets/cpu/jit.h"
#include "targets/cpu/machine.h"

namespace kiln::cpu {
namespace {

constexpr char kQemu[] = "/usr/bin/qemu-aarch64-static";
constexpr char kSymbol[] = "entry";

// A copy of `array` that ends where a page without access begins.
std::shared_ptr<std::byte> Guarded(const Array& array) {
  const int64_t page = getpagesize();
  const int64_t size = std::ssize(array.bytes());
  const int64_t usable = RoundUp(size, page);
  void* memory = mmap(nullptr, usable + page, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  std::byte* end = static_cast<std::byte*>(memory) + usable;
  CHECK_EQ(mprotect(end, page, PROT_NONE), 0);
  std::ranges::copy(array.bytes(), end - size);
  return {end - size, [=](std::byte*) { munmap(memory, usable + page); }};
}

// The last of `arrays` is the workspace.
absl::StatusOr<int> RunNatively(const std::string& object,
                                const std::vector<Array>& arrays,
                                const kiln_context* context) {
  ABSL_ASSIGN_OR_RETURN(const LoadedObject loaded, LoadedObject::Load(object));
  ABSL_ASSIGN_OR_RETURN(const EntryPoint entry, loaded.Find(kSymbol));
  std::vector<std::shared_ptr<std::byte>> copies;
  std::vector<void*> pointers;
  for (const Array& array : arrays) {
    pointers.push_back(copies.emplace_back(Guarded(array)).get());
  }
  const int status = entry(pointers.data(), pointers.back(), context);
  for (size_t i = 0; i < arrays.size(); ++i) {
    std::copy_n(copies[i].get(), arrays[i].bytes().size(),
                arrays[i].bytes().begin());
  }
  return status;
}

// aarch64_main.c describes the files.
absl::StatusOr<int> RunEmulated(const std::string& object,
                                const std::vector<Array>& arrays) {
  const char* folder = std::getenv("TEST_TMPDIR");
  CHECK(folder != nullptr);
  const std::string path = absl::StrCat(folder, "/aarch64");
  std::ofstream(path + ".o", std::ios::binary) << object;
  {
    std::ofstream input(path + ".in", std::ios::binary);
    const auto write = [&](int64_t value) {
      input.write(reinterpret_cast<const char*>(&value), sizeof value);
    };
    write(std::ssize(arrays));
    for (const Array& array : arrays) {
      write(std::ssize(array.bytes()));
      input.write(array.data<char>(), std::ssize(array.bytes()));
    }
  }
  const std::string command = absl::StrCat(
      KILN_LLD " -static " KILN_AARCH64_MAIN " \"$TEST_TMPDIR/aarch64.o\"",
      " -o \"$TEST_TMPDIR/aarch64\" && cd \"$TEST_TMPDIR\" && ", kQemu,
      " -cpu max aarch64 < aarch64.in > aarch64.out");
  // NOLINTNEXTLINE(bugprone-command-processor): the command is fixed text.
  if (std::system(command.c_str()) != 0) {
    return absl::InternalError(absl::StrCat("failed: ", command));
  }
  std::ifstream output(path + ".out", std::ios::binary);
  int status = 0;
  output.read(reinterpret_cast<char*>(&status), sizeof status);
  for (const Array& array : arrays) {
    output.read(array.data<char>(), std::ssize(array.bytes()));
  }
  if (!output) return absl::InternalError("the emulator's output is short");
  return status;
}

}  // namespace

std::vector<const Machine*> TestableMachines() {
  std::vector<const Machine*> machines;
  for (const Machine& machine : Machines()) {
    if (machine.architecture == Architecture::kAArch64
            ? std::filesystem::exists(kQemu)
            : HostRuns(machine)) {
      machines.push_back(&machine);
    }
  }
  return machines;
}

Program ProgramOf(Kernel kernel, int slots) {
  Program program;
  KernelCall call = {.task = "test", .sizes = kernel.sizes};
  for (const KernelArgument& argument : kernel.arguments) {
    if (argument.role == KernelArgument::Role::kConstant) {
      call.arguments.push_back({Address::Space::kConstant,
                                static_cast<int>(program.constants.size())});
      program.constants.push_back(argument.values);
    } else if (argument.role == KernelArgument::Role::kTemporary) {
      call.arguments.push_back({.offset = Index(program.shared_bytes)});
      program.shared_bytes += RoundUp(argument.buffer.bytes(), 64);
    } else {
      call.arguments.push_back({Address::Space::kArgument, program.buffers++});
    }
  }
  program.sizes = kernel.sizes;
  program.slot_bytes = PlanScratch(kernel.body).bytes;
  program.slots = slots;
  program.kernels = {std::move(kernel)};
  program.actions = {{std::move(call)}};
  return program;
}

absl::StatusOr<int> CompileAndRun(const Program& program,
                                  const Machine& machine,
                                  const std::vector<Array>& buffers,
                                  const std::vector<int64_t>& sizes,
                                  const kiln_context* context) {
  ABSL_ASSIGN_OR_RETURN(
      const std::string object,
      GenerateCode({.architecture = machine.architecture,
                    .functions = {{kSymbol, {{&machine, program}}}}}));
  std::vector<Array> arrays = buffers;
  for (const int64_t size : sizes) {
    arrays.push_back(Array::FromIntegers(DType::kI64, {}, {size}));
  }
  const Array workspace(DType::kU8, {program.workspace_bytes()});
  std::ranges::fill(workspace.bytes(), std::byte{0xff});
  arrays.push_back(workspace);
  return machine.architecture == Architecture::kAArch64
             ? RunEmulated(object, arrays)
             : RunNatively(object, arrays, context);
}

}  // namespace kiln::cpu
