#pragma once

#include <cstdio>
#include <functional>
#include <memory>
#include <string>

#include "format/common.h"

namespace nessie::internal {

/// Bytes that wait for a slow reader: the first in memory, and any more in a file without a name,
/// under `$TMPDIR`.
class Spool {
 public:
  explicit Spool(std::size_t max_memory_bytes) : max_memory_bytes_(max_memory_bytes) {}

  /// Errors: kSystem.
  [[nodiscard]] Result<void> append(Bytes bytes);
  /// Passes all that it holds to `write`, in order. Call it once. Errors: those of `write`,
  /// kSystem.
  [[nodiscard]] Result<void> drain(const std::function<Result<void>(Bytes)>& write);

 private:
  struct CloseFile {
    void operator()(std::FILE* file) const { (void)std::fclose(file); }
  };

  const std::size_t max_memory_bytes_;
  std::string memory_;
  std::unique_ptr<std::FILE, CloseFile> file_;
};

}  // namespace nessie::internal
