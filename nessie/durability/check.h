#pragma once

#include "nessie/data_dir.h"
#include "storage/file_system.h"

namespace nessie::internal {

/// As the public `check_data_dir`, on any file system.
[[nodiscard]] Result<DataDirReport> check_folder(rocketnet::storage::FileSystem& file_system,
                                                 const std::string& path,
                                                 const CheckOptions& options);

}  // namespace nessie::internal
