#include "targets/cuda/assembler.h"

#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/raw_ostream.h"

namespace kiln::cuda {
namespace {

// A temporary folder in which tools run.
class Folder {
 public:
  Folder() : error_(llvm::sys::fs::createUniqueDirectory("kiln", path_)) {}
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    if (!error_) error_ = llvm::sys::fs::remove_directories(path_);
  }

  std::string Path(std::string_view name) const {
    return absl::StrCat(std::string(path_), "/", name);
  }

  absl::Status Write(std::string_view name, std::string_view contents) const {
    if (error_) {
      return absl::UnavailableError(
          absl::StrCat("cannot make a temporary folder: ", error_.message()));
    }
    llvm::Error error =
        llvm::writeToOutput(Path(name), [&](llvm::raw_ostream& out) {
          out << contents;
          return llvm::Error::success();
        });
    return error ? absl::UnavailableError(llvm::toString(std::move(error)))
                 : absl::OkStatus();
  }

  absl::StatusOr<std::string> Read(std::string_view name) const {
    const auto file = llvm::MemoryBuffer::getFile(Path(name));
    if (file) return (*file)->getBuffer().str();
    return absl::UnavailableError(
        absl::StrCat(Path(name), ": ", file.getError().message()));
  }

  // Returns what `tool` prints. `flag` is how a user says where it is.
  absl::StatusOr<std::string> Run(
      const std::string& tool, std::string_view flag,
      const std::vector<std::string>& arguments) const {
    const auto program = llvm::sys::findProgramByName(tool);
    if (!program || !llvm::sys::fs::can_execute(*program)) {
      return absl::NotFoundError(
          absl::StrCat("CUDA targets need ", tool,
                       ", which was not found; name it with ", flag));
    }
    std::vector<llvm::StringRef> command = {*program};
    command.insert(command.end(), arguments.begin(), arguments.end());
    const std::string log = Path("log");
    std::string failure;
    // An empty environment, since variables can add options to these tools.
    const int code = llvm::sys::ExecuteAndWait(
        *program, command, llvm::ArrayRef<llvm::StringRef>(),
        {llvm::StringRef(), log, log}, 0, 0, &failure);
    absl::StatusOr<std::string> printed = Read("log");
    if (code == 0) return printed;
    return absl::InternalError(
        absl::StrCat(tool, " failed: ", printed.value_or(""), failure));
  }

 private:
  llvm::SmallString<128> path_;
  std::error_code error_;
};

// "90", or "90a" for code that only that architecture runs.
std::string ArchitectureOf(std::string_view ptx, int capability) {
  const std::string own = absl::StrCat(capability, "a");
  return absl::StrContains(ptx, absl::StrCat("\n.target sm_", own))
             ? own
             : absl::StrCat(capability);
}

}  // namespace

absl::StatusOr<Cubin> Assemble(std::string_view ptx, const Machine& machine,
                               const Tools& tools) {
  const Folder folder;
  ABSL_RETURN_IF_ERROR(folder.Write("kernels.ptx", ptx));
  Cubin cubin;
  ABSL_ASSIGN_OR_RETURN(
      cubin.report,
      folder.Run(tools.ptxas, "--ptxas",
                 {"-v", "-arch=sm_" + ArchitectureOf(ptx, machine.capability),
                  folder.Path("kernels.ptx"), "-o", folder.Path("cubin")}));
  if (absl::StrContains(cubin.report, "(C75")) {
    return absl::InternalError(
        absl::StrCat("ptxas slowed the code down: ", cubin.report));
  }
  ABSL_ASSIGN_OR_RETURN(cubin.bytes, folder.Read("cubin"));
  return cubin;
}

absl::StatusOr<std::string> MakeFatbin(std::span<const Image> images,
                                       const Tools& tools) {
  const Folder folder;
  std::vector<std::string> arguments = {
      "--64", absl::StrCat("--create=", folder.Path("fatbin"))};
  const auto add = [&](std::string_view kind, const Image& image,
                       std::string_view contents) {
    const std::string sm = ArchitectureOf(image.ptx, image.capability);
    const std::string name = absl::StrCat(sm, ".", kind);
    arguments.push_back(absl::StrCat("--image3=kind=", kind, ",sm=", sm,
                                     ",file=", folder.Path(name)));
    return folder.Write(name, contents);
  };
  for (const Image& image : images) {
    ABSL_RETURN_IF_ERROR(add("elf", image, image.cubin));
  }
  ABSL_RETURN_IF_ERROR(add("ptx", images[0], images[0].ptx));
  ABSL_RETURN_IF_ERROR(
      folder.Run(tools.fatbinary, "--fatbinary", arguments).status());
  return folder.Read("fatbin");
}

}  // namespace kiln::cuda
