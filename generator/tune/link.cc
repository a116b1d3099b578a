#include "generator/tune/link.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "ir/index.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/ExecutionEngine/JITSymbol.h"
#include "llvm/ExecutionEngine/RuntimeDyld.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBufferRef.h"

namespace kiln {
namespace {

// Sections lie end to end in the image.
class Layout : public llvm::RuntimeDyld::MemoryManager {
 public:
  struct Section {
    int64_t offset;
    std::string bytes;
  };

  const std::deque<Section>& sections() const { return sections_; }
  int64_t bytes() const { return bytes_; }

  uint8_t* allocateCodeSection(uintptr_t size, unsigned alignment,
                               unsigned /*id*/,
                               llvm::StringRef /*name*/) override {
    const int64_t offset = RoundUp(bytes_, std::max(alignment, 1U));
    sections_.push_back({offset, std::string(size, '\0')});
    bytes_ = offset + static_cast<int64_t>(size);
    return reinterpret_cast<uint8_t*>(sections_.back().bytes.data());
  }
  uint8_t* allocateDataSection(uintptr_t size, unsigned alignment, unsigned id,
                               llvm::StringRef name,
                               bool /*read_only*/) override {
    return allocateCodeSection(size, alignment, id, name);
  }
  void registerEHFrames(uint8_t*, uint64_t, size_t) override {}
  void deregisterEHFrames() override {}
  bool finalizeMemory(std::string*) override { return false; }

 private:
  std::deque<Section> sections_;
  int64_t bytes_ = 0;
};

class Resolver : public llvm::LegacyJITSymbolResolver {
 public:
  explicit Resolver(const std::map<std::string, int64_t>& symbols)
      : symbols_(symbols) {}

  llvm::JITSymbol findSymbol(const std::string& name) override {
    const auto it = symbols_.find(name);
    if (it == symbols_.end()) return nullptr;
    return {static_cast<uint64_t>(it->second), llvm::JITSymbolFlags::Exported};
  }
  llvm::JITSymbol findSymbolInLogicalDylib(const std::string&) override {
    return nullptr;
  }

 private:
  const std::map<std::string, int64_t>& symbols_;
};

}  // namespace

absl::StatusOr<LinkedImage> LinkForProcess(
    std::string_view object, const std::string& entry_symbol,
    const std::map<std::string, int64_t>& symbols,
    absl::FunctionRef<absl::StatusOr<int64_t>(int64_t bytes)> reserve) {
  auto file = llvm::object::ObjectFile::createObjectFile(
      llvm::MemoryBufferRef(object, "object"));
  if (!file) return absl::InternalError(llvm::toString(file.takeError()));
  Layout layout;
  Resolver resolver(symbols);
  llvm::RuntimeDyld linker(layout, resolver);
  linker.loadObject(**file);
  if (linker.hasError()) return absl::InternalError(linker.getErrorString());

  LinkedImage image;
  ABSL_ASSIGN_OR_RETURN(image.address, reserve(layout.bytes()));
  for (const auto& [offset, bytes] : layout.sections()) {
    linker.mapSectionAddress(bytes.data(), image.address + offset);
  }
  linker.resolveRelocations();
  if (linker.hasError()) return absl::InternalError(linker.getErrorString());
  for (const auto& [offset, bytes] : layout.sections()) {
    image.bytes.resize(offset);
    image.bytes += bytes;
  }
  image.entry =
      static_cast<int64_t>(linker.getSymbol(entry_symbol).getAddress());
  return image;
}

}  // namespace kiln
